"""Calls agents' `on_finish`, on a worker's threads or in the process that executed the run."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Count, QuerySet
from django.db.models.functions import Now

from .. import conf, logs
from ..core.agents import AGENTS, has_on_finish
from ..core.errors import ConfigurationError, shorten
from ..core.jsonvalues import clean
from ..core.tools import coroutines
from ..definitions.compile import pinned_class
from ..models import Callback, Run
from ..runtime.infra import background, own_connections
from ..runtime.infra.db import despite_outage, release_connections, threads_share_data
from ..runtime.state import callbacks

logger = logging.getLogger(__name__)

THREADS_PER_AGENT = 8
_ASYNC_LOOP_SECONDS = 60


class Callers:
    """A worker's threads for `on_finish`. Each agent has its own, so that calls which hang delay no other agent's."""

    def __init__(self) -> None:
        self._threads: dict[str, list[threading.Thread]] = {}
        self._stop = threading.Event()

    def keep_calling(self, *, spare_leases: bool = False) -> None:
        due = callbacks.due().filter(running_since=None) if spare_leases else callbacks.due()
        # Leave a call to workers that have its code. If none takes it in time, fail it, so that someone sees it.
        overdue = due.filter(due_at__lte=Now() - timedelta(seconds=conf.config().deploy_wait_seconds))
        for agent, version, count in due.order_by().values_list("run__agent", "run__version").annotate(Count("pk")):
            own = (due if callbacks.can_call(version) else overdue).filter(run__version=version)
            threads = self._threads[agent] = [each for each in self._threads.get(agent, ()) if each.is_alive()]
            for _ in range(min(count, THREADS_PER_AGENT - len(threads)) if own.exists() else 0):
                threads.append(background.spawn("on_finish", partial(self._work, own)))

    def stop(self, seconds: float = 0) -> None:
        """Begin no further call, and wait this long for those that are running."""
        self._stop.set()
        deadline = time.monotonic() + seconds
        for thread in [each for threads in list(self._threads.values()) for each in threads]:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self, due: QuerySet[Callback]) -> None:
        # Not a pool's connection, because a call that hangs would keep it from runs or web requests.
        with own_connections.for_upkeep():
            while not self._stop.is_set() and (callback := despite_outage(partial(callbacks.claim, due))):
                _attempt(callback)


def call_here(root_id: UUID) -> None:
    """Make the tree's calls on this thread. A failure is recorded for a retry, and not raised."""
    if not any(has_on_finish(cls) for found in list(AGENTS.entries.values()) for cls in found.values()):
        return
    due = callbacks.due(or_untried=True).filter(run__root=root_id).order_by("pk")
    versions = Callback.objects.filter(run__root=root_id).values_list("run__version", flat=True)
    due = due.filter(run__version__in=list(filter(callbacks.can_call, set(versions))))
    while callback := callbacks.claim(due):
        _attempt(callback)


def _attempt(callback: Callback) -> None:
    # The run may be deleted at any time, and its call goes with it.
    with logs.for_run(callback.run_id), _heartbeat.keeping(callback), suppress(Run.DoesNotExist):
        run = callback.run = despite_outage(partial(callbacks.run_at_its_end, callback))
        try:
            _call(run)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Also SystemExit and CancelledError, which would end the thread unrecorded.
            redact = conf.secrets().redact
            told = 'on_finish of "%s" raised for run %s, in attempt %d.'
            logger.error(told, run.agent, run.pk, callback.attempts, exc_info=logs.masked(error, redact))
            text = shorten(clean(redact(f"{type(error).__name__}: {error}")).replace("\0", ""), 500)
            despite_outage(partial(callbacks.fail, callback, text))
        else:
            despite_outage(partial(callbacks.succeed, callback))


def _call(run: Run) -> None:
    cls = pinned_class(run.version_id)
    if not (cls and has_on_finish(cls)):
        raise ConfigurationError(f'The agent "{run.agent}" has no on_finish in this process. Restart the workers.')
    release_connections()
    # In a test's transaction, a savepoint keeps a failed query from breaking the rest.
    with transaction.atomic() if connection.in_atomic_block else nullcontext():
        coroutines.synchronous(cls().on_finish(run), _ASYNC_LOOP_SECONDS)


class _Heartbeat:
    """Renews the lease of each call that this process is making, for as long as it takes."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[int, Callback] = {}
        self._stop = threading.Event()

    @contextmanager
    def keeping(self, callback: Callback) -> Iterator[None]:
        with self._lock:
            if not self._held and threads_share_data():
                self._stop = threading.Event()
                seconds = min(conf.config().lease_seconds / 4, 1.0)
                background.repeat("heartbeat of on_finish", self._beat, lambda: seconds, self._stop)
            self._held[id(callback)] = callback
        try:
            yield
        finally:
            with self._lock:
                del self._held[id(callback)]
                if not self._held:
                    self._stop.set()

    def _beat(self) -> None:
        with self._lock:
            held = list(self._held.values())
        callbacks.renew(held)


_heartbeat = _Heartbeat()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_heartbeat.reset)
