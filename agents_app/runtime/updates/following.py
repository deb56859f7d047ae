"""Follows one run from Python: its updates as they happen, or only its end. The async forms never block the loop."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db import transaction
from django.db.models import Exists, Q

from ...core.errors import InvalidRequest, shorten
from ...models import Approval, Run
from ..infra import live, worker_health
from ..infra.db import release_connections, release_pooled_connection
from .reader import Batch, Reader
from .types import RunEnded, Update

T = TypeVar("T")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class UnknownRun(InvalidRequest, Run.DoesNotExist):
    code = "not_found"

    def __init__(self, run_id: object) -> None:
        super().__init__(
            f"There is no run {run_id}. It was deleted, or the transaction that started it was rolled back or has not "
            "been committed yet."
        )


def result(run_id: UUID | str, timeout: float | None) -> Run:
    watch = _Watch(run_id, timeout)
    while (run := watch.settled()) is None:
        release_pooled_connection()
        time.sleep(watch.pause())
    return run


async def aresult(run_id: UUID | str, timeout: float | None) -> Run:
    watch = _Watch(run_id, timeout)
    while (run := await off_the_loop(watch.settled)) is None:
        await asyncio.sleep(watch.pause())
    return run


def stream(run_id: UUID | str, timeout: float | None) -> Generator[Update, None, None]:
    watch = _Watch(run_id, timeout)
    reader = watch.open()
    while True:
        batch = reader.read()
        release_pooled_connection()
        yield from watch.updates_in(batch)
        if watch.has_ended:
            return
        if not batch.has_more:
            watch.check_time()
            time.sleep(watch.pause())


async def astream(run_id: UUID | str, timeout: float | None) -> AsyncGenerator[Update, None]:
    watch = _Watch(run_id, timeout)
    reader = await off_the_loop(watch.open)
    async with aclosing(reader.follow()) as batches:
        batch = await anext(batches)
        while True:
            for update in watch.updates_in(batch):
                yield update
            if watch.has_ended:
                return
            try:
                async with asyncio.timeout(None if batch.has_more or timeout is None else watch.seconds_left) as limit:
                    batch = await anext(batches)
            except TimeoutError:
                if not limit.expired():
                    raise
                raise await off_the_loop(watch.timed_out) from None


async def off_the_loop(work: Callable[[], T]) -> T:
    """Do the work on Django's thread for synchronous code, and leave that thread without a connection."""

    def work_and_release() -> T:
        try:
            return work()
        finally:
            release_connections()

    return await sync_to_async(work_and_release)()


class _Watch:
    """What the plain and the async forms share."""

    def __init__(self, run_id: UUID | str, timeout: Any) -> None:
        if timeout is not None and not (
            type(timeout) is not bool and isinstance(timeout, int | float) and timeout >= 0
        ):
            raise InvalidRequest(f"The timeout must be None or 0 or more seconds, not {shorten(repr(timeout), 40)}.")
        try:
            self.run_id = UUID(str(run_id))
        except ValueError:
            raise InvalidRequest(f"Give a run or its id, not {shorten(repr(run_id), 80)}.") from None
        self.timeout = math.inf if timeout is None else timeout
        self.has_ended = False
        self._began = self._last_news = time.monotonic()
        self._is_root = True
        self._end: RunEnded | None = None

    @property
    def seconds_left(self) -> float:
        return max(self._began + self.timeout - time.monotonic(), 0)

    def pause(self) -> float:
        """The longer nothing happens, the less a late answer matters, so many long waits stay cheap."""
        quiet = time.monotonic() - self._last_news
        return min(max(quiet / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, self.seconds_left)

    def settled(self) -> Run | None:
        """Return the run if it has ended or needs a person. Otherwise raise if it is of no use to wait longer."""
        run = self._load("status", "root")
        if run.is_finished or (run.status == Run.Status.WAITING and _needs_person(run)):
            # Load the version too, so that `parsed_output` needs no query in async code.
            whole = Run.objects.select_related("version").filter(pk=run.pk, status=run.status).first()
            if whole:
                return whole
        _refuse_transaction()
        self.check_time()
        return None

    def open(self) -> Reader:
        run = self._load("status", "root")
        if not run.is_finished:
            _refuse_transaction()
        self._is_root = run.pk == run.root_id
        live.channel()  # The first call imports Redis's client, which must not happen on an event loop.
        return Reader(Run.objects.filter(pk=run.root_id))

    def updates_in(self, batch: Batch) -> list[Update]:
        """Return the updates to give out. The run's end is the last, after those of the children that it cancelled."""
        found: list[Update] = []
        for update in batch.updates:
            if update.source.run == self.run_id:
                # Only a resume brings more, after an end that was read in an earlier batch.
                found += [self._end] if self._end else []
                self._end = update if isinstance(update, RunEnded) else None
            if update is not self._end and (self._is_root or update.source.run == self.run_id):
                found.append(update)
        if batch.updates:
            self._last_news = time.monotonic()
        if self._end and not batch.has_more:
            self.has_ended = True
            return [*found, self._end]
        if batch.is_idle and not batch.updates:
            raise UnknownRun(self.run_id)
        return found

    def check_time(self) -> None:
        if not self.seconds_left:
            raise self.timed_out()

    def timed_out(self) -> TimeoutError:
        notice = worker_health.notice(self._load())
        message = f"Run {self.run_id} did not end within {self.timeout:g} seconds, and has not been cancelled. {notice}"
        return TimeoutError(message.strip())

    def _load(self, *fields: str) -> Run:
        runs = Run.objects.filter(pk=self.run_id)
        if (run := (runs.only(*fields) if fields else runs).first()) is None:
            raise UnknownRun(self.run_id)
        return run


def _needs_person(run: Run) -> bool:
    """Whether someone has been asked, and nothing else can move in the run's tree or in the turns before it."""
    thread, turn = Run.objects.filter(pk=run.root_id).values_list("thread", "turn").first() or ("", 0)
    roots = Run.objects.filter(thread=thread, turn__lte=turn) if thread else Run.objects.filter(pk=run.root_id)
    unfinished = Run.objects.filter(root__in=roots.filter(finished_at=None), finished_at=None)
    moving = unfinished.filter(Q(due_at__isnull=False) | Q(waiting_for__in=[Run.Wait.PACING, Run.Wait.ACCOUNT]))
    return Approval.objects.filter(~Exists(moving), run__in=unfinished, decision="").exists()


def _refuse_transaction() -> None:
    if not transaction.get_autocommit():
        raise InvalidRequest(
            "A run cannot be waited for inside a transaction: no worker sees a run before the transaction that "
            "started it commits, and the transaction's locks could stop the worker. Wait after the atomic() block. "
            "Under ATOMIC_REQUESTS, mark the view with transaction.non_atomic_requests. In a test, execute the run "
            "first, with runs.finish().",
            code="in_transaction",
        )
