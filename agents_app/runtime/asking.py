"""One request to the model: its reply becomes a step, and its failure a retry, a fallback or the end."""

import time
from dataclasses import asdict, replace
from uuid import uuid4

from django.utils import timezone

from .. import conf
from ..core.delegation import Delegation
from ..core.errors import Failure
from ..core.jsonvalues import dumps
from ..core.llm.failures import rejected_call
from ..core.llm.model import timeout_of
from ..core.llm.prices import context_size, cost_of
from ..core.llm.types import Decision, ModelError, Reply, Usage
from ..core.memory import ActionStep, CallStatus, ToolCall
from ..core.react import AskModel
from ..core.tools.builtin import AskUser
from ..models import Approval, Event, ModelCall, Run
from . import backoff, budgets, calls, dispatch, journal, transitions
from .job import Job, Operation
from .leases import LeaseLost
from .tree import Tree, locked

# A longer wait gives the worker back.
_LONGEST_PAUSE = 2.0
_ASSUMED_OUTPUT_TOKENS = 4096


class ModelRequest:
    def __init__(self, job: Job, action: AskModel) -> None:
        self.job, self.action = job, action
        self.options = {**job.model.options, **action.request.options}
        self.timeout = timeout_of(self.options)
        self.attempt = ModelCall(
            id=uuid4(), run_id=job.run.pk, provider=job.model.provider.name, model=job.model.model_id
        )
        self.outcome: ActionStep | ModelError | None = None

    def estimate(self) -> Usage:
        request = self.action.request
        size = len(request.instructions) + sum(len(t.description) + len(dumps(t.parameters)) for t in request.tools)
        size += sum(len(m.text) + sum(len(dumps(call.arguments)) for call in m.calls) for m in request.messages)
        usage = Usage(input_tokens=size // 4, output_tokens=self.options.get("max_tokens") or _ASSUMED_OUTPUT_TOKENS)
        return replace(usage, cost=cost_of(usage, self.job.profile))

    def perform(self) -> None:
        self.attempt.started_at, started = timezone.now(), time.monotonic()
        try:
            self.outcome = self._read(self._generate())
        except ModelError as error:
            self.outcome = self._rejected_step(error) or error
            self.attempt.error_code = error.code[:64]
            self.attempt.error_message = conf.secrets().redact(error.message)
        self.attempt.seconds = time.monotonic() - started

    def record(self, tree: Tree, run: Run) -> Operation | None:
        if isinstance(self.outcome, ActionStep):
            self._record_step(tree, run, self.outcome)
        self._record_attempt(tree, run)
        transitions.release_reservation(tree, run)
        if isinstance(self.outcome, ActionStep):
            self._ask_people(tree, run)
        return self._after_failure(tree, run, self.outcome) if isinstance(self.outcome, ModelError) else None

    def salvage(self) -> None:
        """The reply is dropped, but it was paid for."""
        with locked(self.job.lease.root_id) as tree:
            if not ModelCall.objects.filter(pk=self.attempt.pk).exists():
                self.attempt.step = None
                self._record_attempt(tree, tree.run(self.job.run.pk))

    def _generate(self) -> Reply:
        job, request = self.job, self.action.request
        learned = self._rejected_parameters()
        request = replace(request, options={**request.options, **{decision.subject: None for decision in learned}})
        reply = job.model.generate(
            request, profile=job.profile, routing=conf.config().routing == "auto", on_text=self._stop_if_lost
        )
        reason = "It is not carried over to another provider."
        lost = [Decision(action="drop_parameter", subject=name, reason=reason) for name in job.left_behind]
        return replace(reply, decisions=(*reply.decisions, *lost, *learned))

    def _rejected_parameters(self) -> list[Decision]:
        """What this model rejected on the last step, so that every step does not pay for the same refusal."""
        last, model = self.job.memory.steps[-1], self.job.model
        if not isinstance(last, ActionStep) or not last.issuer.endswith(f"/{model.model_id}"):
            return []
        same_host = last.issuer.startswith(f"{model.provider.name}/")
        return [decision for decision in last.decisions if same_host and decision.action == "self_correct"]

    def _stop_if_lost(self, text: str) -> None:
        if self.job.lease.lost.is_set():
            raise LeaseLost

    def _read(self, reply: Reply) -> ActionStep:
        step = self.job.agent.read_reply(reply, self.action, self.job.memory)
        # Conditions are the user's own code, so they run here and not under the lock.
        return replace(step, tool_calls=tuple(map(self._hold_for_person, step.tool_calls)))

    def _hold_for_person(self, call: ToolCall) -> ToolCall:
        if not call.is_open or isinstance(call.arguments, str):
            return call
        tool = self.job.agent.toolbox[call.name]
        waits = isinstance(tool, AskUser) or tool.needs_approval(call.arguments)
        return replace(call, status=CallStatus.WAITING) if waits else call

    def _rejected_step(self, error: ModelError) -> ActionStep | None:
        """A host refused the model's call. That is the model's mistake, which it can correct."""
        if (asked := rejected_call(error)) is None:
            return None
        step = self.job.agent.read_reply(Reply(calls=(asked,)), self.action, self.job.memory)
        refusal = Failure("invalid_arguments", error.message)
        failed = (replace(call, status=CallStatus.FAILED, result=None, error=refusal) for call in step.tool_calls)
        return replace(step, tool_calls=tuple(failed))

    def _record_step(self, tree: Tree, run: Run, step: ActionStep) -> None:
        job = self.job
        step = replace(step, decisions=(*(Decision(**each) for each in run.pending_decisions), *step.decisions))
        with_effects = {name for name, t in job.agent.toolbox.items() if not (t.read_only or isinstance(t, Delegation))}
        row, job.calls = journal.add_action(tree, run, job.step.number + 1, step, with_effects)
        job.step = self.attempt.step = row
        job.memory.steps.append(step)
        if run.attempts or run.pending_decisions:
            tree.update(run, attempts=0, pending_decisions=[])

    def _ask_people(self, tree: Tree, run: Run) -> None:
        held = [call for call in self.job.calls if call.status == CallStatus.WAITING]
        # Nobody is asked about a call that the budget would then refuse.
        if held and (found := budgets.blocking_calls(tree, run)):
            budgets.stop(tree, run, *found)
            return
        for call in held:
            tool = self.job.tool(call)
            kind = Approval.Kind.QUESTION if isinstance(tool, AskUser) else Approval.Kind.APPROVAL
            calls.await_person(tree, call, kind, timeout=tool.approval_timeout)

    def _record_attempt(self, tree: Tree, run: Run) -> None:
        if isinstance(self.outcome, ActionStep) and not self.attempt.error_code:
            for name, value in journal.fields(self.outcome.usage, journal.USAGE_FIELDS).items():
                setattr(self.attempt, name, value)
            budgets.charge(tree, run, self.outcome.usage)
        self.attempt.save(force_insert=True)

    def _after_failure(self, tree: Tree, run: Run, error: ModelError) -> Operation | None:
        job = self.job
        has_fallback = run.fallback + 1 < len(job.backends)
        delay = backoff.delay(error, run.attempts + 1, self.options.get("retries"), has_fallback=has_fallback)
        status = f" with HTTP {error.status}" if error.kind == "http" and error.status else ""
        problem = f"{run.provider}:{run.model} failed{status}: {self.attempt.error_message}"
        if error.code == "context_overflow" and (size := context_size(job.profile)):
            problem = f"The history does not fit in {size:,} tokens. {problem}"
        if delay is None and not has_fallback:
            transitions.fail(tree, run, Failure(error.code, problem))
            return None
        tree.emit(run.pk, Event.Kind.RETRY)
        if delay is None:
            self._fall_back(tree, run, problem)
            return None
        tree.update(run, attempts=run.attempts + 1)
        if delay <= _LONGEST_PAUSE or dispatch.inline.get():
            return _Pause(job, delay)
        transitions.suspend(tree, run, Run.Wait.RETRY, tree.after(delay))
        return None

    def _fall_back(self, tree: Tree, run: Run, problem: str) -> None:
        self.job.use_backend(run.fallback + 1)
        provider, model = self.job.model.provider.name, self.job.model.model_id
        decision = Decision(action="fallback", subject=f"{provider}:{model}", reason=problem)
        pending = [*run.pending_decisions, asdict(decision)]
        tree.update(
            run, fallback=run.fallback + 1, attempts=0, provider=provider, model=model, pending_decisions=pending
        )


class _Pause:
    def __init__(self, job: Job, seconds: float) -> None:
        self.lost, self.timeout = job.lease.lost, seconds

    def perform(self) -> None:
        self.lost.wait(self.timeout)

    def record(self, tree: Tree, run: Run) -> None:
        return None

    def salvage(self) -> None:
        return None
