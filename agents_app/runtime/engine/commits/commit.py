"""One commit of a claimed run. It takes the fast path where it can, and the tree's lock otherwise."""

import logging
import time
from collections.abc import Callable

from django.core.exceptions import ObjectDoesNotExist

from .... import conf
from ....models import Event, Run
from ...state import callbacks, leases, run_states
from ...state.leases import LeaseLost
from ...state.transaction import Tree
from .. import admission, next_operation
from ..ask_agent import AskAgent, action_without_user_code
from ..claimed_run import ClaimedRun, Operation
from ..model_request import ModelRequest
from .fast_path import FastPath, Missed

logger = logging.getLogger(__name__)

_JUST_CLAIMED_SECONDS = 0.1


class Commit:
    """Call it to get the next operation. If the database fails, it can be called again."""

    def __init__(
        self, claimed: ClaimedRun, fast: FastPath, done: Operation | None, must_give_way: Callable[[], bool]
    ) -> None:
        self.claimed, self.fast, self.done, self.must_give_way = claimed, fast, done, must_give_way
        self.before, self.number = claimed.checkpoint(), claimed.commits + 1
        self.was_tried = False
        self.following: Operation | None = None

    def __call__(self) -> Operation | None:
        self.claimed.gives_way = self.claimed.gives_way or self.must_give_way()
        if self.was_tried or not self._without_lock():
            self._with_lock()
        self.claimed.commits = self.number
        return self.following

    def _without_lock(self) -> bool:
        done = self.done
        if (done and done.needs_lock) or not self.fast.is_worth_trying(type(done)):
            return False
        try:
            self.claimed.load_user()
            with self.fast.transaction(type(done), self.claimed.commits) as (tree, run):
                self._record_and_choose(tree, run)
                if done is None or done.is_harmless:
                    self._ask_ahead(tree, run)
                    tree.waits_for_disk = not (self.following and self.following.is_harmless)
                if len(tree.writes) or not self._only_repeats_claim():
                    tree.update(run, commits=self.number)
        except (Missed, ObjectDoesNotExist):  # The run's user may just have been deleted.
            return False
        self.number = run.commits
        return True

    def _only_repeats_claim(self) -> bool:
        """Whether a commit without writes would only confirm what the claim has just found. It is then left out."""
        lease = self.claimed.lease
        is_recent = time.monotonic() < lease.taken_at + _JUST_CLAIMED_SECONDS
        return self.done is None and lease.is_untouched and is_recent and isinstance(self.following, AskAgent)

    def _ask_ahead(self, tree: Tree, run: Run) -> None:
        """Admit the next request or end the run in this commit, which saves another. No lock is held meanwhile."""
        asking, claimed = self.following, self.claimed
        if not isinstance(asking, AskAgent) or admission.needs_lock(tree, run, claimed):
            return
        if isinstance(self.done, ModelRequest) and not claimed.calls:
            saves_a_commit = not _end_needs_lock(tree, run)
        else:
            saves_a_commit = not asking.is_unchecked
        if saves_a_commit:
            claimed.decided = action_without_user_code(claimed)
            if claimed.decided:
                self.following = next_operation.choose(tree, run, claimed)
                claimed.last_event = tree.root.last_event

    def _with_lock(self) -> None:
        with leases.fenced(self.claimed.lease) as (tree, run):
            # The connection can break after the database has committed, and before it says so.
            if run.commits == self.number:
                return
            if run.commits == self.number - 1:
                if self.was_tried:
                    self.claimed.restore(self.before)
                tree.update(run, commits=self.number)
                self._record_and_choose(tree, run)
                self.fast.forget()
                return
            self._start_again(tree, run)
        raise LeaseLost

    def _start_again(self, tree: Tree, run: Run) -> None:
        """Queue a run whose rows are behind what this worker remembers, so that it is loaded afresh."""
        logger.warning("The database has lost the last commits of run %s, which is queued again.", run.pk)
        # Use up the numbers of the lost events. A client that has seen them would skip new events with those numbers.
        while tree.root.last_event < self.claimed.last_event:
            tree.emit(run.pk, Event.Kind.RUN, status=run.status)
        run_states.queue(tree, run)
        if isinstance(self.done, ModelRequest):
            self.done.reservation = None  # It was in the last commit.

    def _record_and_choose(self, tree: Tree, run: Run) -> None:
        claimed, following, self.was_tried = self.claimed, None, True
        claimed.reload_calls(tree)
        if self.done is None:
            next_operation.recover_calls(tree, claimed)
        else:
            following = self.done.record(tree, run)
            if self.done.is_progress and (run.recoveries or run.missing_since):
                tree.update(run, recoveries=0, missing=None, missing_since=None)
        self.following = following or next_operation.choose(tree, run, claimed)
        # Extend the lease before the heartbeat would. It skips locked rows, and its write costs the fast path a miss.
        seconds = conf.config().lease_seconds
        if self.following and run.due_at and run.due_at < tree.after(seconds * 7 / 8):
            tree.update(run, due_at=tree.after(seconds))
        claimed.last_event = tree.root.last_event


def _end_needs_lock(tree: Tree, run: Run) -> bool:
    """Whether the run's end makes a query, so that the reply would miss the fast path along with it."""
    return bool(run.parent_id or run.has_clocks or tree.has_webhooks or callbacks.is_wanted(run))
