"""Runs a batch of tool calls. Each gets its own thread, so that the run can stop waiting at a timeout."""

import logging
import threading
import time

from django.db import Error as DatabaseError
from django.db import connections

from ... import conf
from ...core.errors import Failure, OutcomeUnknown
from ...core.jsonvalues import JSONObject
from ...core.memory import CallStatus
from ...core.tools.tool import Tool, ToolContext
from ...models import Approval, Event, Run, ToolCall
from ..infra import background
from ..infra.db import release_connections, threads_share_data
from ..state import call_states, leases
from ..state.transaction import Tree, locked
from .claimed_run import ClaimedRun
from .invoke_tool import call_tool

logger = logging.getLogger(__name__)

_TRIES_ON_TIMEOUT = 2


class Attempt:
    """One try at one call."""

    def __init__(self, claimed: ClaimedRun, call: ToolCall, timeout: float) -> None:
        self.claimed, self.call, self.tool, self.timeout = claimed, call, claimed.tool(call), timeout
        self.number, self.user = call.attempts, claimed.user
        self.outcome: JSONObject | None = None
        self.done = threading.Event()
        self._lock = threading.Lock()
        self._abandoned = False

    def run(self) -> None:
        run = self.claimed.run
        context = ToolContext(
            user=self.user, run_id=str(run.pk), idempotency_key=str(self.call.pk), deadline=time.time() + self.timeout
        )
        outcome = call_tool(self.tool, self.call.effective_arguments, context)
        with self._lock:
            if not self._abandoned:
                self.outcome = outcome
                self.done.set()
                return
        self.store_late_outcome(outcome)

    def wait(self, started: float) -> None:
        while not self.done.wait(0.02):
            # The tool is slow, so release the connection. After a quick tool, the commit reuses it.
            release_connections()
            if time.monotonic() > started + self.timeout or self.claimed.lease.lost.is_set():
                with self._lock:
                    self._abandoned = True
                return

    def store_late_outcome(self, outcome: JSONObject) -> None:
        """Store an outcome that arrived after this worker stopped waiting or lost the run.

        The call's status is unchanged. The next worker, or the person who decides, can use the outcome.
        """
        give_up = time.monotonic() + conf.config().lease_seconds
        while True:
            try:
                with locked(self.claimed.lease.root_id) as tree:
                    unsettled = ToolCall.objects.filter(pk=self.call.pk, attempts=self.number)
                    if unsettled.exclude(status=CallStatus.SUCCEEDED, result=outcome.get("result")).update(
                        late_outcome=outcome
                    ):
                        tree.emit(
                            self.call.run_id, Event.Kind.CALL, call_id=self.call.pk, step_number=self.call.step.number
                        )
                return
            except DatabaseError as error:
                if time.monotonic() > give_up:
                    logger.error("The outcome of call %s could not be stored: %s", self.call.pk, error)
                    return
                connections.close_all()
                time.sleep(0.25)


class ToolBatch:
    def __init__(self, claimed: ClaimedRun, attempts: list[Attempt]) -> None:
        self.claimed, self.attempts = claimed, attempts
        self.timeout = max(attempt.timeout for attempt in attempts)

    def perform(self) -> None:
        # Check the lease again before a side effect, because the run may have been cancelled since the commit.
        if not all(attempt.tool.read_only for attempt in self.attempts):
            leases.confirm(self.claimed.lease)
        if not threads_share_data():
            for attempt in self.attempts:
                attempt.run()
            return
        started = time.monotonic()
        for attempt in self.attempts:
            background.spawn(f"tool {attempt.tool.name}", attempt.run)
        for attempt in sorted(self.attempts, key=lambda attempt: attempt.timeout):
            attempt.wait(started)

    def record(self, tree: Tree, run: Run) -> None:
        current = {call.pk: call for call in self.claimed.calls}
        for attempt in self.attempts:
            call, tool = current[attempt.call.pk], attempt.tool
            if attempt.outcome is not None:
                settle(tree, call, tool, attempt.outcome)
            elif tool.is_repeatable and call.attempts >= _TRIES_ON_TIMEOUT:
                call_states.fail(
                    tree, call, Failure("timeout", f"The call did not finish within {attempt.timeout:g} seconds.")
                )
            else:
                handle_unknown_outcome(tree, call, tool, f"The call did not finish within {attempt.timeout:g} seconds.")

    def salvage(self) -> None:
        for attempt in self.attempts:
            if attempt.outcome is not None:
                attempt.store_late_outcome(attempt.outcome)


def settle(tree: Tree, call: ToolCall, tool: Tool, outcome: JSONObject) -> None:
    """Update the call from the tool's outcome."""
    if "error" not in outcome:
        call_states.succeed(tree, call, outcome["result"])
    elif outcome["error"]["code"] == OutcomeUnknown.code and not tool.is_repeatable:
        handle_unknown_outcome(tree, call, tool, outcome["error"]["message"])
    else:
        call_states.fail(tree, call, Failure(**outcome["error"]))


def handle_unknown_outcome(tree: Tree, call: ToolCall, tool: Tool, reason: str) -> None:
    """Handle a call that may or may not have taken effect.

    Retry it if that is safe. Otherwise tell the model or ask a person, as the tool's `on_unknown` says.
    """
    if tool.is_repeatable:
        call_states.move(tree, call, CallStatus.PENDING)
    elif tool.on_unknown == "tell_model":
        advice = "It may or may not have taken effect. Find out before you make the call again."
        call_states.fail(tree, call, Failure(OutcomeUnknown.code, f"{reason} {advice}"))
    else:
        call_states.move(tree, call, CallStatus.UNKNOWN)
        call_states.await_person(tree, call, Approval.Kind.UNKNOWN_OUTCOME, reason=reason)
