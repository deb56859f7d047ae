"""Sent after the change is committed. A receiver's exception is logged, and does not harm the run."""

from django.dispatch import Signal

run_started = Signal()
"""With `run`, when a worker first takes it up."""

run_finished = Signal()
"""With `run`, when it succeeds, fails or is cancelled."""

approval_requested = Signal()
"""With `run` and `approval`, when a call begins to wait for a person."""

limit_alert = Signal()
"""With `account`, `percent` (80 or 100), `period` and the amounts, when an account has spent that much of a limit."""

cascade_stood_aside = Signal()
"""With `agent`, `backend`, `audits`, `agreed` and `min_agreement`, when its audits have stopped a cascade."""
