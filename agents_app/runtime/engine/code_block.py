"""Runs a step's code. The code pauses at each tool call, which the run then makes like any other.

A worker that claims a run in the middle of a block restores the saved interpreter and runs the block again. Calls that
were already made are answered from their rows. Crashes, approvals and delegations all resume this way.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from ... import conf
from ...core.code import names as protected_names
from ...core.code.agent import MAX_CALLS_PER_STEP, CodeAgent
from ...core.errors import OutcomeUnknown
from ...core.guards.answers import AnswerCheck
from ...core.jsonvalues import JSONObject, dumps
from ...core.memory import ActionStep, CallStatus, ToolCall
from ...core.sandbox.protocol import Asked, Block, Ended, Sandbox, UnreadableState
from ...core.sandbox.report import UNDONE
from ...core.screening import MAX_CALLS_PER_REPLY
from ...core.tools.builtin import FINAL_ANSWER
from ...models import Attachment, Event, Observation, Run
from ..history import sandbox_states, working_folder
from ..history.saved_files import Saving
from ..infra.db import despite_outage, release_connections
from ..state import guarding, journal
from ..state.leases import LeaseLost
from ..state.transaction import Tree
from . import approval_gate
from .claimed_run import ClaimedRun, Operation

_STORAGE_SECONDS = 300
"""How long the storage may take over one file before the run goes to another worker."""


class CodeBlock(Operation):
    is_progress = True

    def __init__(self, claimed: ClaimedRun) -> None:
        self.claimed, self.agent, self.step = claimed, cast(CodeAgent, claimed.agent), claimed.memory.actions[-1]
        self.sandbox = cast(Sandbox, claimed.sandbox)
        self.timeout = conf.config().code_seconds + 10
        self.new_calls: list[ToolCall] = []
        self.ended: Ended | None = None
        self.forget_state = False
        self.saving = Saving()
        self.checker = claimed.new_checker()
        self.outcome = self.step
        """The step as it will be stored."""

    def perform(self) -> None:
        try:
            at = self._resume()
        except UnreadableState:
            self.forget_state = True
            self.sandbox.close()
            at = self._stopped(
                "The saved variables could not be read, so they are all gone, and this block did not go on."
            )
        if not isinstance(at, Ended):
            at = self._ask_for(at)
        if isinstance(at, Ended):
            self.ended = at
            self.claimed.is_in_block = False
        self.outcome = self._outcome()
        if self.ended and self.ended.files:
            self._save_files(self.ended)

    def record(self, tree: Tree, run: Run) -> None:
        claimed, step = self.claimed, self.outcome
        new_calls = step.tool_calls[len(self.step.tool_calls) :]
        rows = journal.add_calls(tree, claimed.step, new_calls, len(claimed.calls), claimed.tools_with_effects)
        claimed.calls += rows
        if self.ended:
            if self.checker.covers("answer"):
                journal.release_code(claimed.step, step)
                guarding.record(tree, run.pk, self.checker.actions, claimed.step.number)
            Attachment.objects.bulk_create(self.saving.rows)
            Observation.objects.create(step=claimed.step, text=step.observation, files=self.saving.changes or None)
            if self.ended.state:
                sandbox_states.save(run, self.sandbox.name, self.ended.state)
            elif self.forget_state:
                sandbox_states.forget(run)
        claimed.memory.steps[-1] = step
        tree.emit(run.pk, Event.Kind.CODE, step_number=claimed.step.number, status="ended" if self.ended else "calling")
        approval_gate.ask_people(tree, run, claimed, rows)

    def salvage(self) -> None:
        self.saving.discard()

    def _save_files(self, ended: Ended) -> None:
        self.saving.store(self.claimed.run, ended.files, self._allow_for_storage)
        if not self.saving.is_as_written:
            # The next block must see the files as they were stored, as it would on any other worker.
            self.sandbox.close()
        report = conf.secrets().redact(self.saving.report())
        self.outcome = replace(self.outcome, observation=f"{self.outcome.observation}\n{report}".strip())

    def _allow_for_storage(self) -> None:
        self.claimed.lease.keep_for(self.timeout + _STORAGE_SECONDS)

    def _outcome(self) -> ActionStep:
        step = replace(self.step, tool_calls=(*self.step.tool_calls, *self.new_calls))
        if not self.ended:
            return step
        step = replace(step, observation=conf.secrets().redact(self.ended.report))
        if not self.checker.covers("answer"):
            return step
        step = AnswerCheck(self.agent, self.checker).block(step)
        if self.ended.state and self.step.held_code not in (None, step.code):
            # The saved interpreter would hold the code as it was written.
            self.ended = Ended(self.ended.report)
            self.sandbox.close()
            return replace(step, observation=f"{step.observation}\n{UNDONE}".strip())
        if self.ended.files and step.code != (self.step.held_code or self.step.code):
            # The guards changed or refused the answer, and the files may hold it as it was written.
            self.ended = replace(self.ended, files={})
            self.sandbox.close()
            return replace(step, observation=f"{step.observation}\nIts files were not saved.".strip())
        return step

    def _resume(self) -> list[Asked] | Ended:
        """Run the code up to its next new calls or its end. Replay it first if this worker did not start it."""
        claimed, made = self.claimed, self.step.tool_calls
        # Stop the block instead of raising in it. The code could catch the error and repeat the side effect.
        if doubtful := [row for row in claimed.calls if self._may_have_acted(row)]:
            return self._stopped(f'The block was stopped at "{doubtful[0].name}". {doubtful[0].error_message}')
        release_connections()
        if claimed.is_in_block:
            return self.sandbox.answer([_outcome(call) for call in made[claimed.answered :]])
        block = self._block()
        # A block that has made calls began before this check existed, and must go on.
        if not made and (refusal := protected_names.refusal(block.code, block.functions)):
            return Ended(refusal)
        claimed.is_in_block = True
        at, position = self.sandbox.start(block), 0
        while position < len(made):
            recorded = () if isinstance(at, Ended) else made[position : position + len(at)]
            if isinstance(at, Ended) or [_identity(self._read(each)) for each in at] != [*map(_identity, recorded)]:
                return self._stopped("The run was interrupted, and this block went another way when it was run again.")
            at, position = self.sandbox.answer([_outcome(call) for call in recorded]), position + len(recorded)
        return at

    def _block(self) -> Block:
        run, row = self.claimed.run, self.claimed.step
        return Block(
            code=self.step.held_code or self.step.code,
            functions=self.agent.functions,
            variables={"inputs": run.inputs},
            now=row.created_at,
            seed=f"{run.pk} {row.number}",
            read_state=self._read_state,
            files=self._files(),
            on_wait=self._keep_lease,
        )

    def _keep_lease(self) -> None:
        """Starting, loading and saving take time too, and each has its own deadline. A cancelled run stops at once."""
        if self.claimed.lease.lost.is_set():
            raise LeaseLost
        self.claimed.lease.keep_for(self.timeout)

    def _files(self) -> dict[str, Callable[[], bytes | None]]:
        claimed = self.claimed
        if not working_folder.exists_for(claimed.spec):
            return {}
        folder = despite_outage(lambda: working_folder.read(claimed.run, before_step=claimed.step.number))
        release_connections()
        return {path: partial(self._read_file, file) for path, file in folder.files.items()}

    def _read_file(self, file: Attachment) -> bytes | None:
        self._allow_for_storage()
        try:
            return file.read()
        except FileNotFoundError:
            return None

    def _read_state(self) -> bytes | None:
        state = despite_outage(lambda: sandbox_states.read(self.claimed.run, self.sandbox.name))
        release_connections()
        return state

    def _may_have_acted(self, row: Any) -> bool:
        """Whether the call failed, but had side effects or may have had them."""
        if not (row.error_code and row.has_effects):
            return False
        return bool(row.error_code == OutcomeUnknown.code or self.claimed.tool(row).needs_run)

    def _ask_for(self, asked: list[Asked]) -> Ended | list[Asked]:
        """Turn what the code asked for into new tool calls, or end the block if it answered or broke a limit."""
        made = len(self.step.tool_calls)
        names = [name for name, _, _ in asked]
        if (
            len(asked) > MAX_CALLS_PER_REPLY
            or (made + len(asked) > MAX_CALLS_PER_STEP and names != [FINAL_ANSWER])
            or made > MAX_CALLS_PER_STEP
        ):
            return self._stopped(f"A block may make {MAX_CALLS_PER_STEP} calls, and {MAX_CALLS_PER_REPLY} in parallel.")
        if not asked or (FINAL_ANSWER in names and len(asked) > 1):
            return self._stopped("final_answer cannot be called in parallel, and parallel needs calls.")
        self.new_calls = [approval_gate.hold_for_person(self.claimed, self._read(each)) for each in asked]
        self.claimed.answered = made
        # Under guards an invalid answer ends the block too. It is not stored, so the block could not be replayed.
        is_final = self.new_calls[0].status == CallStatus.SUCCEEDED or self.checker.covers("answer")
        answered = names == [FINAL_ANSWER] and is_final
        return self.sandbox.finish() if answered else asked

    def _read(self, asked: Asked) -> ToolCall:
        return self.agent.read_call(*asked, self.claimed.memory)

    def _stopped(self, reason: str) -> Ended:
        return self.sandbox.stop(reason) if self.claimed.is_in_block else Ended(reason)


def _identity(call: ToolCall) -> str:
    return dumps([call.name, call.arguments])


def _outcome(call: ToolCall) -> JSONObject:
    return {"error": f"{call.error.code}: {call.error.message}"} if call.error else {"result": call.result}
