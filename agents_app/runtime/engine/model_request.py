"""One request to the model. Its reply becomes a step, and what it used is booked."""

import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from decimal import Decimal
from uuid import uuid4

from django.db import Error as DatabaseError
from django.utils import timezone
from django.utils.functional import cached_property

from ... import conf
from ...core.actions import AskModel
from ...core.errors import Failure
from ...core.llm import corrections
from ...core.llm.failures import rejected_call
from ...core.llm.formats import encoding, meter
from ...core.llm.model import timeout_of
from ...core.llm.prices import cost_of
from ...core.llm.types import Decision, ModelError, Reply, Request, Usage, fixed_size, has_media, history_size
from ...core.memory import ActionStep, CallStatus, ReplyStep
from ...models import ModelCall, Reservation, Run
from ..history.file_contents import with_file_contents
from ..history.learned import corrections_after
from ..infra import live
from ..infra.db import release_connections, short_transaction
from ..state import budgets, guarding, journal, ledger, pacing, run_states
from ..state.account_limits import reservations
from ..state.account_limits.standing import Amount
from ..state.leases import LeaseLost
from ..state.transaction import Tree, locked
from . import approval_gate, backoff, failed_request, middleware
from .claimed_run import ClaimedRun, Operation
from .middleware.seam import Asking
from .visitor_bill import Ending, VisitorBill

_ASSUMED_OUTPUT_TOKENS = 4096
_ABANDONED = Failure("abandoned", "The run was stopped or lost its worker while the model was answering.")


class ModelRequest(Operation):
    is_progress = is_harmless = True

    def __init__(self, claimed: ClaimedRun, action: AskModel) -> None:
        self.claimed, self.action = claimed, action
        self.options = {**claimed.model.options, **action.request.options}
        self.timeout = timeout_of(self.options)
        self.attempt = ModelCall(
            id=uuid4(),
            run_id=claimed.run.pk,
            provider=claimed.model.provider.name,
            model=claimed.model.model_id,
            fallback=claimed.fallback,
        )
        self.pace_name = claimed.model.provider.pace_name
        self.partial = live.PartialReply(claimed.lease.root_id, claimed.run.pk, claimed.step.number + 1)
        self.partial.stopped = claimed.lease.lost
        self.asking = Asking(action)
        self.outcome: ReplyStep | ModelError | None = None
        self.usage: Usage | None = None
        """What the provider has reported, even if its reply then breaks off, is refused or cannot be read."""
        self.not_before = 0.0
        """Its turn at the provider, on the monotonic clock."""
        self.token_seconds = 0.0
        """What it was charged in advance against the provider's `tokens_per_minute`."""
        self.reservation: Reservation | None = None
        """What it holds of its account's limits."""
        self.visitor_bill: VisitorBill | None = None

    @cached_property
    def estimate(self) -> Usage:
        request = self.action.request
        size = fixed_size(request) + history_size(request.messages)
        # Not the Messages format's default cap, which is so seldom reached that it would hold other runs back in vain.
        output = self.options.get("max_tokens") or _ASSUMED_OUTPUT_TOKENS
        output = min(output, self.claimed.profile.max_output_tokens or output)
        usage = Usage(input_tokens=size // 4, output_tokens=output)
        return replace(usage, cost=cost_of(usage, self.claimed.profile))

    @property
    def at_most(self) -> Usage:
        """The usage if every character is a token, any files fill the context, and the reply is as long as allowed."""
        profile, largest = self.claimed.profile, reservations.LARGEST_REQUEST
        prompt = self.estimate.input_tokens * 4
        if has_media(self.action.request.messages):
            prompt = max(prompt, self.claimed.agent.context_size or largest.input_tokens)
        caps = filter(None, [self.options.get("max_tokens"), profile.max_output_tokens])
        return Usage(input_tokens=prompt, output_tokens=min(caps, default=largest.output_tokens))

    @property
    def needs_lock(self) -> bool:
        return not isinstance(self.outcome, ReplyStep) or bool(self.visitor_bill or self.token_seconds)

    def perform(self) -> None:
        if self.not_before:
            release_connections()
            if self.claimed.lease.lost.wait(self.not_before - time.monotonic()):
                raise LeaseLost
        try:
            self.outcome = middleware.request(self.claimed, self.asking, self._send)
        except ModelError as error:
            self.outcome = error

    def _send(self, asking: Asking) -> ReplyStep:
        self.asking = asking
        self.attempt.started_at, started = timezone.now(), time.monotonic()
        try:
            request = asking.action.request
            request = replace(request, messages=with_file_contents(self.claimed.run, request.messages))
            if self.visitor_bill:
                self.visitor_bill.sending(request)
            return self._read(self._generate(request), request)
        except ModelError as error:
            self.attempt.error_code = error.code[:64]
            self.attempt.error_message = conf.secrets().redact(error.message)
            if (step := self._rejected_step(error)) is None:
                raise
            if not asking.is_live:  # The provider's message may quote the call.
                self.attempt.error_message = "The provider rejected the model's tool call."
            return step
        finally:
            self.attempt.seconds = time.monotonic() - started
            self.partial.close()
            if self.reservation and self.usage is not None and not asking.is_live:
                self._settle_before_guards(self.reservation, self.usage)

    def _settle_before_guards(self, reservation: Reservation, usage: Usage) -> None:
        """A guard may ask another agent of the account, whose run would otherwise wait for this reservation."""
        reported = Amount(usage.input_tokens + usage.output_tokens, usage.cost or Decimal(0))
        with suppress(DatabaseError):  # The reply must not be lost over this.
            reservations.settle_early(reservation, reported + self._unreported())
        release_connections()

    def record(self, tree: Tree, run: Run) -> Operation | None:
        if isinstance(self.outcome, ReplyStep):
            self._record_step(tree, run, self.outcome)
        self._record_attempt(tree, run)
        run_states.release_reservation(tree, run)
        self._settle_pace(tree, run)
        if run.is_new:
            tree.update(run, is_new=False)
        if isinstance(self.outcome, ReplyStep):
            approval_gate.ask_people(tree, run, self.claimed, self.claimed.calls)
        if not isinstance(self.outcome, ModelError):
            return None
        message, retries = self.attempt.error_message, self.options.get("retries")
        return failed_request.after_failure(tree, run, self.claimed, self.outcome, message=message, retries=retries)

    def salvage(self) -> None:
        """Record the request's cost and free its place at the provider, although its reply is dropped."""
        has_ended = self.outcome is not None or self.usage is not None or self._is_abandoned
        if not (has_ended or self.not_before or self.reservation or self.visitor_bill):
            return
        try:
            self._salvage_in_tree(has_ended=has_ended)
        except Run.DoesNotExist:
            self._salvage_erased(has_ended=has_ended)

    def _salvage_erased(self, *, has_ended: bool) -> None:
        self._note_usage()
        with short_transaction():
            if has_ended:
                ledger.book_erased_request(self.claimed.run, self.attempt)
            # Also if it was never sent. The sweep charges a reservation whose run is gone, and this takes that back.
            if self.reservation:
                reservations.settle(self.reservation.account, self.reservation, self._unreported())
            self._settle_visitors(has_ended=has_ended)

    def _salvage_in_tree(self, *, has_ended: bool) -> None:
        with locked(self.claimed.lease.root_id) as tree:
            run = tree.run(self.claimed.run.pk)
            # If the run has changed hands, the place is another request's.
            if run.is_finished or run.epoch == self.claimed.lease.epoch:
                pacing.end_request(tree, run)
            if has_ended and not ModelCall.objects.filter(pk=self.attempt.pk).exists():
                self.attempt.step = None
                self._record_attempt(tree, run)
                return
            if self.reservation:
                reservations.release(self.reservation)
            self._settle_visitors(has_ended=False)

    @property
    def _is_abandoned(self) -> bool:
        return self.attempt.error_code == _ABANDONED.code

    def _generate(self, request: Request) -> Reply:
        claimed = self.claimed
        learned = corrections_after(claimed.memory.steps[-1], claimed.model)
        request = corrections.added(request, learned)
        release_connections()
        billed: list[Usage] = []
        watching = self.partial.watching(self.action, claimed.last_event) if self.asking.is_live else nullcontext()
        try:
            with meter.collecting(billed), encoding.reusing(claimed.sent_history), watching:
                reply = claimed.model.generate(
                    request, profile=claimed.profile, routing=conf.config().routing == "auto", on_text=self._on_text
                )
            billed.append(reply.usage)
        finally:
            self.usage = meter.total(billed)
        self.attempt.request_digest = reply.request_digest
        # A model class with its own `generate` may not repeat the corrections that it was given.
        return replace(reply, decisions=corrections.merged(learned, (*reply.decisions, *claimed.decisions)))

    def _on_text(self, text: str) -> None:
        if self.visitor_bill and text:
            self.visitor_bill.has_text = True
        if self.claimed.lease.lost.is_set():
            self.attempt.error_code, self.attempt.error_message = _ABANDONED.code, _ABANDONED.message
            raise LeaseLost
        if self.asking.is_live:
            self.partial.write(text)

    def _read(self, reply: Reply, request: Request) -> ReplyStep:
        step = self.claimed.agent.read_reply(reply, replace(self.action, request=request), self.claimed.memory)
        if not isinstance(step, ActionStep):
            return step
        return replace(
            step, tool_calls=tuple(approval_gate.hold_for_person(self.claimed, call) for call in step.tool_calls)
        )

    def _rejected_step(self, error: ModelError) -> ActionStep | None:
        """If the provider rejected the model's tool call, return a step with that call failed.

        The model can then correct its call, so the request is not retried.
        """
        if (asked := rejected_call(error)) is None:
            return None
        step = self.claimed.agent.read_reply(Reply(calls=(asked,)), self.action, self.claimed.memory)
        if not isinstance(step, ActionStep):
            return None
        refusal = Failure("invalid_arguments", error.message)
        failed = (replace(call, status=CallStatus.FAILED, result=None, error=refusal) for call in step.tool_calls)
        return replace(step, tool_calls=tuple(failed))

    def _record_step(self, tree: Tree, run: Run, step: ReplyStep) -> None:
        claimed = self.claimed
        step = replace(step, decisions=(*(Decision(**each) for each in run.pending_decisions), *step.decisions))
        claimed.step = self.attempt.step = journal.add_reply(tree, run, claimed.step.number + 1, step)
        claimed.calls = journal.add_calls(
            tree, claimed.step, getattr(step, "tool_calls", ()), 0, claimed.tools_with_effects
        )
        guarding.record(tree, run.pk, self.asking.guard_actions, claimed.step.number)
        claimed.memory.overflows = 0
        claimed.memory.steps.append(step)
        if run.attempts or run.pending_decisions:
            tree.update(run, attempts=0, refusals=0, pending_decisions=[])

    def _note_usage(self) -> None:
        if self.usage is not None:
            for name, value in journal.fields(self.usage, journal.USAGE_FIELDS).items():
                setattr(self.attempt, name, value)

    def _record_attempt(self, tree: Tree, run: Run) -> None:
        self._note_usage()
        if self.usage is not None:
            budgets.charge(tree, run, self.usage)
        ledger.book_request(tree, run, self.attempt)
        if self.reservation or tree.has_account_limit:
            reservations.settle_in(tree, run.account, self.reservation, self._unreported())
        self._settle_visitors(has_ended=True)
        # If a reply reports no usage, or was not read to its end, the estimate stands.
        if self.token_seconds and not self._is_abandoned and (self.usage is None or self.usage.tokens):
            pacing.correct_tokens(tree, self.pace_name, self.token_seconds, self.usage or Usage())
        tree.insert(self.attempt)

    def _settle_visitors(self, *, has_ended: bool) -> None:
        if self.visitor_bill and has_ended:
            error = self.outcome if isinstance(self.outcome, ModelError) else None
            self.visitor_bill.settle(Ending(self.usage, error, self._is_abandoned, self.attempt.seconds or 0))
        elif self.visitor_bill:
            self.visitor_bill.release()

    def _unreported(self) -> Amount:
        """Return what counts against the account's limits, beyond the usage in the ledger."""
        usage = self.usage
        if usage is None:
            return reservations.prompt_of(self.reservation) if self.reservation and self._is_abandoned else Amount()
        if usage.tokens:
            return Amount(usage.unlisted_tokens)
        return Amount(self.estimate.tokens, (self.estimate.cost if usage.cost is None else None) or Decimal(0))

    def _settle_pace(self, tree: Tree, run: Run) -> None:
        provider, model = self.pace_name, self.attempt.model
        pacing.end_request(tree, run)
        # Only a run's first refusal slows the others, because its request may be one that the limit can never admit.
        if isinstance(self.outcome, ModelError) and backoff.is_refusal(self.outcome) and not run.refusals:
            pacing.slow_down(tree, provider, model, self.attempt.seconds, self.outcome.retry_after)
        elif isinstance(self.outcome, ReplyStep) and self.usage is not None:
            pacing.speed_up(tree, provider, model)
