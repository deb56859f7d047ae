"""What a worker keeps in memory about the run that it has claimed."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

from ...core.backend import Backend
from ...core.memory import ActionStep
from ...core.sandbox.session import Block
from ...core.tools.tool import Tool
from ...definitions import model_selection
from ...definitions.compile import agent_class, pinned_spec
from ...models import Run, Step, ToolCall
from ..history import conversations
from ..infra.batched_sql import CompiledQuery
from ..state import journal
from ..state.leases import Lease
from ..state.policy import policy_of
from ..state.transaction import Tree

_WHOLE_RUN = CompiledQuery(lambda pk: Run.objects.filter(pk=pk).order_by())


class Operation(Protocol):
    """One piece of I/O between two transactions: a model request, a batch of tool calls or a code block.

    The transaction before it records the intent, and the one after it records the outcome.
    """

    @property
    def timeout(self) -> float: ...

    def perform(self) -> None:
        """Do the I/O. Call `release_connections` before anything slow, since a waiting run must hold none."""

    def record(self, tree: Tree, run: Run) -> "Operation | None":
        """Store the outcome, under the tree's lock. Return an operation if one must come next, such as a pause."""

    def salvage(self) -> None:
        """Called if `record` could not commit. Save what must not be lost, without changing the history."""


class ClaimedRun:
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        [self.run] = _WHOLE_RUN(lease.run_id)
        self.policy = policy_of(self.run)
        self.pins = self.run.pins or Run.objects.values_list("pins", flat=True).get(pk=lease.root_id)
        self.spec = pinned_spec(self.run.version_id)
        self._class = agent_class(self.spec)
        self.backends = list(model_selection.with_fallbacks(self._class, Backend.build(self.run.backend)))
        self.use_backend(self.run.fallback)
        steps = journal.read_steps(self.run)
        # Check this before reading the earlier turns. Otherwise one could end in between, and the memory would lack its
        # last steps.
        self.awaits_earlier_turn = conversations.is_blocked(self.run)
        self.memory = journal.to_memory(
            self.run, steps, () if self.awaits_earlier_turn else conversations.earlier_steps(self.run)
        )
        self.block: Block | None = None
        """The current step's code, paused at a tool call. If None, the code is replayed from its start."""
        self.answered = 0
        """How many of the step's calls `block` has been given the results of."""
        self.last_event = 0
        """The last event number that this worker saw. If it changes, reload the tool calls."""
        self.step: Step = steps[-1]
        self.calls = list(self.step.tool_calls.all()) if len(steps) > 1 else []

    def use_backend(self, index: int) -> None:
        selection = model_selection.select_for_run(self._class, self.backends[index], self.pins, self.run.instructions)
        self.agent, self.model, self.profile = selection.agent, selection.model, selection.profile
        self.fallback, self.decisions = index, selection.decisions

    @cached_property
    def user(self) -> Any:
        """The user that tools act as."""
        return self.policy.tool_user()

    @property
    def tools_with_effects(self) -> set[str]:
        return {name for name, tool in self.agent.toolbox.items() if not (tool.read_only or tool.needs_run)}

    def close_block(self) -> None:
        if self.block:
            self.block.close()
            self.block = None

    def tool(self, call: ToolCall) -> Tool:
        return self.agent.toolbox[call.name]

    def reload_calls(self, tree: Tree) -> None:
        """Reload the current step's calls if the tree has new events. A child run or a person may have ended one."""
        if tree.root.last_event != self.last_event and any(call.is_open for call in self.calls):
            self.calls = list(ToolCall.objects.filter(step=self.step))
            for call in self.calls:
                call.step = self.step

    def update_memory(self) -> None:
        last = self.memory.steps[-1]
        if isinstance(last, ActionStep) and any(call.is_open for call in last.tool_calls):
            self.memory.steps[-1] = replace(last, tool_calls=tuple(map(journal.to_call, self.calls)))
