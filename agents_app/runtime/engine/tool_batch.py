"""Runs a batch of tool calls. Each gets its own thread, so that the run can stop waiting at a timeout."""

import logging
import threading
import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial

from django.core.exceptions import ObjectDoesNotExist
from django.db import Error as DatabaseError

from ...core.errors import Failure, OutcomeUnknown
from ...core.guards.checker import Action
from ...core.jsonvalues import JSONObject
from ...core.memory import CallStatus
from ...core.tools.context import Unloaded
from ...core.tools.tool import Tool, ToolContext
from ...models import Approval, Run, ToolCall, about
from ..infra import own_connections
from ..infra.db import despite_outage, release_connections, threads_share_data
from ..state import call_states, guarding, leases
from ..state.transaction import Tree, locked
from . import middleware, tool_threads
from .claimed_run import ClaimedRun, Operation
from .invoke_tool import call_tool
from .middleware.seam import Calling

logger = logging.getLogger(__name__)

_TRIES_ON_TIMEOUT = 2
_QUICK_SECONDS, _LEASE_CHECK_SECONDS = 0.02, 0.2


class Attempt:
    """One try at one call."""

    def __init__(self, claimed: ClaimedRun, call: ToolCall, timeout: float) -> None:
        self.claimed, self.call, self.tool, self.timeout = claimed, call, claimed.tool(call), timeout
        self.number, self.user = call.attempts, claimed.user
        self.outcome: JSONObject | None = None
        self.guard_actions: list[Action] = []
        self.done = threading.Event()
        self._lock = threading.Lock()
        self._abandoned = False
        self._when_abandoned: list[Callable[[bool], object]] = []
        self._thread: threading.Thread | None = None

    def run(self) -> None:
        """Make the call on this thread, with no time limit."""
        self._deliver(self._call())

    def start(self) -> None:
        self._thread = tool_threads.start_for_run(self.tool.name, self._run_apart)

    def wait(self, started: float) -> None:
        pause = _QUICK_SECONDS
        while not self.done.wait(pause):
            # The tool is slow, so release the connection. After a quick tool, the commit reuses it.
            release_connections()
            left = started + self.timeout - time.monotonic()
            if left <= 0 or self.claimed.lease.lost.is_set():
                self.abandon(has_hung=left <= 0)
                return
            pause = min(left, _LEASE_CHECK_SECONDS)

    def abandon(self, *, has_hung: bool = False) -> None:
        """Stop waiting. An outcome that comes after this is stored by the call's own thread."""
        with self._lock:
            if self._thread and not (self._abandoned or self.done.is_set()):
                self._abandoned = True
                tool_threads.abandon(self._thread, self.tool.name if has_hung else None)
                for tell in self._when_abandoned:
                    tell(has_hung)

    def store_late_outcome(self, outcome: JSONObject) -> None:
        """Store an outcome that the run has not recorded, for the next worker or the person who decides."""
        with locked(self.claimed.lease.root_id) as tree:
            call = ToolCall.objects.select_related("step").get(pk=self.call.pk)
            if call_states.add_late_outcome(tree, call, self.number, outcome):
                guarding.record(tree, call.run_id, self.guard_actions, call.step.number)

    def _run_apart(self) -> None:
        # If an error in closing the tool's connection escaped, the outcome would be lost with it.
        outcome = None
        try:
            with own_connections.for_tool(self.timeout):
                outcome = self._call()
        finally:
            if outcome is not None:
                self._deliver(outcome)

    def _call(self) -> JSONObject:
        run = self.claimed.run
        context = ToolContext(
            user=self.user,
            run_id=str(run.pk),
            idempotency_key=str(self.call.pk),
            deadline=time.time() + self.timeout,
            account=run.account,
            about=Unloaded(partial(about.load, run.about_type_id, run.about_id)) if run.about_type_id else None,
            values=deepcopy(run.context or {}),
        )
        calling = Calling(
            self.tool,
            self.call.effective_arguments,
            context,
            guard_actions=self.guard_actions,
            attempt=self.number,
            when_abandoned=self._when_abandoned,
        )
        return middleware.call(self.claimed, calling, _invoke)

    def _deliver(self, outcome: JSONObject) -> None:
        with self._lock:
            if not self._abandoned:
                self.outcome = outcome
                self.done.set()
                return
        try:
            with own_connections.for_upkeep():
                despite_outage(partial(self.store_late_outcome, outcome))
        except ObjectDoesNotExist:
            logger.info("The outcome of call %s was dropped, because its run has been deleted.", self.call.pk)
        except DatabaseError as error:
            logger.error("The outcome of call %s could not be stored: %s", self.call.pk, type(error).__name__)


def _invoke(calling: Calling) -> JSONObject:
    return call_tool(calling.tool, calling.arguments, calling.context, calling.before_storing)


class ToolBatch(Operation):
    is_progress = True

    def __init__(self, claimed: ClaimedRun, attempts: list[Attempt]) -> None:
        self.claimed, self.attempts = claimed, attempts
        self.timeout = max(attempt.timeout for attempt in attempts)
        self.is_harmless = all(attempt.tool.read_only for attempt in attempts)

    @property
    def needs_lock(self) -> bool:
        return False

    def perform(self) -> None:
        # Check the lease again before a side effect, because the run may have been cancelled since the commit.
        if not self.is_harmless:
            leases.patiently(self.claimed.lease, partial(leases.confirm, self.claimed.lease))
            self.claimed.lease.keep_for(self.timeout)
        if not threads_share_data():
            for attempt in self.attempts:
                attempt.run()
            return
        started = time.monotonic()
        for attempt in self.attempts:
            attempt.start()
        for attempt in sorted(self.attempts, key=lambda attempt: attempt.timeout):
            attempt.wait(started)

    def record(self, tree: Tree, run: Run) -> None:
        current = {call.pk: call for call in self.claimed.calls}
        for attempt in self.attempts:
            call, tool = current[attempt.call.pk], attempt.tool
            if attempt.outcome is not None:
                guarding.record(tree, run.pk, attempt.guard_actions, self.claimed.step.number)
                settle(tree, call, tool, attempt.outcome)
            elif tool.is_repeatable and call.attempts >= _TRIES_ON_TIMEOUT:
                call_states.fail(
                    tree, call, Failure("timeout", f"The call did not finish within {attempt.timeout:g} seconds.")
                )
            else:
                handle_unknown_outcome(tree, call, tool, f"The call did not finish within {attempt.timeout:g} seconds.")

    def salvage(self) -> None:
        for attempt in self.attempts:
            attempt.abandon()
            if attempt.outcome is not None:
                attempt.store_late_outcome(attempt.outcome)


def settle(tree: Tree, call: ToolCall, tool: Tool, outcome: JSONObject) -> None:
    """Update the call from the tool's outcome."""
    if "error" not in outcome:
        call_states.succeed(tree, call, outcome["result"], sources=outcome.get("sources"))
    elif outcome["error"]["code"] == OutcomeUnknown.code and not tool.is_repeatable:
        handle_unknown_outcome(tree, call, tool, outcome["error"]["message"])
    else:
        call_states.fail(tree, call, Failure(**outcome["error"]))


def handle_unknown_outcome(tree: Tree, call: ToolCall, tool: Tool, reason: str) -> None:
    """Handle a call that may or may not have taken effect.

    Retry it if that is safe. Otherwise tell the model or ask a person, as the tool's `on_unknown` says.
    """
    call_states.note_unsettled(tree, call, reason)
    if tool.is_repeatable:
        call_states.move(tree, call, CallStatus.PENDING)
    elif tool.on_unknown == "tell_model":
        advice = "It may or may not have taken effect. Find out before you make the call again."
        call_states.fail(tree, call, Failure(OutcomeUnknown.code, f"{reason} {advice}"))
    else:
        call_states.move(tree, call, CallStatus.UNKNOWN)
        call_states.await_person(tree, call, Approval.Kind.UNKNOWN_OUTCOME, reason=reason)
