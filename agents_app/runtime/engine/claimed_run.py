"""What a worker keeps in memory about the run that it has claimed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.utils.functional import cached_property

from ...core import memory
from ...core.actions import Action
from ...core.backend import Backend
from ...core.code.agent import CodeAgent
from ...core.guards.checker import Checker
from ...core.llm.formats.encoding import SentHistory
from ...core.memory import ActionStep
from ...core.sandbox.protocol import Sandbox
from ...core.tools.tool import Tool
from ...definitions import model_selection, sandboxes
from ...definitions.compile import agent_class, guards_of, pinned_outline, pinned_spec
from ...models import Run, Step, ToolCall
from ..history import conversations
from ..infra.batched_sql import CompiledQuery
from ..state import guarding, journal
from ..state.leases import OWN_WORK_SECONDS, Lease
from ..state.policy import policy_of
from ..state.transaction import Tree

_WHOLE_RUN = CompiledQuery(lambda pk: Run.objects.filter(pk=pk).order_by())


class Operation(ABC):
    """Work between two transactions: a model request, a batch of tool calls, a code block or the agent's own code.

    The transaction before it records the intent, and the one after it records the outcome.
    """

    timeout: float = OWN_WORK_SECONDS
    is_progress = False
    """Whether finishing it shows that the step does not kill its workers."""
    is_harmless = False
    """Whether it may be done again, if a crash of the database loses its intent or its outcome."""

    @property
    def needs_lock(self) -> bool:
        """False if `record` seldom makes a query, so that the fast path is worth a try."""
        return True

    @abstractmethod
    def perform(self) -> "Operation | None":
        """Do the work. Call `release_connections` before anything slow, since a waiting run must hold none.

        Return the next operation only if there is nothing to record, which saves a transaction.
        """

    def record(self, tree: Tree, run: Run) -> "Operation | None":
        """Store the outcome, under the tree's lock. Return an operation if one must come next, such as a pause.

        It is called again if the transaction fails for lack of a database, or misses the fast path. It must run no user
        code.
        """
        return None

    def salvage(self) -> None:
        """Called if the outcome could not be recorded. Save what must not be lost, without changing the history."""
        return


@dataclass(frozen=True)
class Checkpoint:
    step: Step
    length: int
    last: memory.Step
    overflows: int


class ClaimedRun:
    def __init__(self, lease: Lease, *, is_inline: bool = False) -> None:
        self.lease, self.is_inline = lease, is_inline
        self.gives_way = False
        """Whether the run must go back to the queue, because of a shutdown or for more urgent work."""
        self.decided: Action | None = None
        """What the agent chose outside the lock, until the next transaction acts on it."""
        self.prepared: dict[UUID, Any] = {}
        """For each call that needed user code before it could start, what that code gave."""
        self.sent_history = SentHistory()
        [self.run] = [lease.run] if lease.run else _WHOLE_RUN(lease.run_id)
        self.commits = self.run.commits
        """How many commits of the run this worker knows to have landed."""
        self.policy = policy_of(self.run)
        self.pins = self.run.pins or Run.objects.values_list("pins", flat=True).get(pk=lease.root_id)
        self.spec = pinned_spec(self.run.version_id)
        pinned_outline(self.run.version_id)  # Cache it now. The run's end reads it, and a query there is a miss.
        self._class = agent_class(self.spec)
        self.guards = guards_of(self.spec)
        self.backends = list(model_selection.with_fallbacks(self._class, Backend.build(self.run.backend)))
        self.use_backend(self.run.fallback)
        steps = [lease.only_step] if lease.only_step else journal.read_steps(self.run)
        # Check this before reading the earlier turns. Otherwise one could end in between, and the memory would lack its
        # last steps.
        self.awaits_earlier_turn = conversations.is_blocked(self.run)
        self.memory = journal.to_memory(
            self.run, steps, () if self.awaits_earlier_turn else conversations.earlier_steps(self.run)
        )
        self.sandbox: Sandbox | None = sandboxes.sandbox_for(self.agent) if isinstance(self.agent, CodeAgent) else None
        if self.sandbox:
            self.sandbox.check()
        self.is_in_block = False
        """Whether the current step's code is paused at a tool call. If not, it is replayed from its start."""
        self.answered = 0
        """How many of the step's calls the paused code has been given the results of."""
        self.last_event = 0
        """The last event number that this worker saw. If it changes, reload the tool calls."""
        self.step: Step = steps[-1]
        self.calls = list(self.step.tool_calls.all()) if len(steps) > 1 else []

    def use_backend(self, index: int) -> None:
        selection = model_selection.select_for_run(
            self._class, self.backends[index], self.pins, self.run.instructions, self.run.account
        )
        self.agent, self.model, self.profile = selection.agent, selection.model, selection.profile
        self.fallback, self.decisions = index, selection.decisions

    @property
    def has_fallback(self) -> bool:
        return self.fallback + 1 < len(self.backends)

    @property
    def has_stand_in(self) -> bool:
        """Whether another model takes over if this one fails, so that long retries would only delay the answer."""
        return self.has_fallback or self.run.is_draft

    @cached_property
    def user(self) -> Any:
        """The user that tools act as."""
        return self.policy.tool_user()

    def load_user(self) -> None:
        """Make the query for `user` now, because on the fast path it would be a miss."""
        _ = self.user

    @property
    def tools_with_effects(self) -> set[str]:
        return {name for name, tool in self.agent.toolbox.items() if not (tool.read_only or tool.needs_run)}

    def new_checker(self) -> Checker:
        return guarding.checker_for(self.run, self.guards)

    def close_sandbox(self) -> None:
        if self.sandbox:
            self.sandbox.close()

    def tool(self, call: ToolCall) -> Tool:
        return self.agent.toolbox[call.name]

    def reload_calls(self, tree: Tree) -> None:
        """Reload the current step's calls if the tree has new events. A child run or a person may have ended one."""
        if tree.root.last_event != self.last_event and any(call.is_open for call in self.calls):
            self._load_calls()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.step, len(self.memory), self.memory.steps[-1], self.memory.overflows)

    def restore(self, before: Checkpoint) -> None:
        """Undo what a transaction that was rolled back did to this object."""
        self.step, self.memory.overflows = before.step, before.overflows
        self.memory.steps[before.length - 1 :] = [before.last]
        self._load_calls()

    def _load_calls(self) -> None:
        self.calls = list(ToolCall.objects.filter(step=self.step))
        for call in self.calls:
            call.step = self.step

    def update_memory(self) -> None:
        last = self.memory.steps[-1]
        if isinstance(last, ActionStep) and any(call.is_open for call in last.tool_calls):
            self.memory.steps[-1] = replace(last, tool_calls=tuple(map(journal.to_call, self.calls)))
