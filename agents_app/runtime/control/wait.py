"""Waiting for a run's end, for callers that want its answer in one request."""

import time

from ...models import Approval, Run
from ..infra import worker_health
from ..infra.db import release_connections

_LONGEST_PAUSE = 0.25


def wait_for(run: Run, seconds: float) -> str:
    """Wait up to `seconds` for the run to end, refreshing `run` in place.

    Return "" if it has ended, and otherwise the reason why not.
    """
    deadline, pause = time.monotonic() + seconds, 0.02
    while not run.is_finished:
        if Approval.objects.filter(run__root=run.root_id, decision="").exists():
            return "The agent is waiting for a person."
        if (left := deadline - time.monotonic()) <= 0:
            return worker_health.notice(run) or "The agent has not finished yet."
        release_connections()
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
        run.refresh_from_db()
    return ""
