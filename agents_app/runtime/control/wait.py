"""Waiting for a run's end, for callers that want its answer in one request."""

import threading
import time

from django.db.models import Exists

from ...models import Approval, Run
from ..infra import worker_health
from ..infra.db import release_connections

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


def wait_for(run: Run, seconds: float, hung_up: threading.Event) -> str:
    """Wait up to `seconds` for the run to end, or until `hung_up` is set. Refresh `run` in place.

    Return "" if it has ended, and otherwise the reason why not.
    """
    if run.is_finished:
        return ""
    started = time.monotonic()
    needs_person = Exists(Approval.objects.filter(run__root=run.root_id, decision=""))
    pending = Run.objects.filter(~needs_person, pk=run.pk, finished_at=None)
    while pending.exists() and (waited := time.monotonic() - started) < seconds:
        release_connections()
        # The longer a run takes, the less a late answer matters, so many long waits stay cheap.
        if hung_up.wait(min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, seconds - waited)):
            break
    run.refresh_from_db()
    if run.is_finished:
        return ""
    if Approval.objects.filter(run__root=run.root_id, decision="").exists():
        return "The agent is waiting for a person."
    return worker_health.notice(run) or "The agent has not finished yet."
