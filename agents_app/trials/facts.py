"""What a trial's runs and the recorded ones did, read with a fixed number of queries."""

from collections import Counter, defaultdict
from decimal import Decimal
from typing import Any

from django.db.models import Count, Model, Q, QuerySet, Sum
from django.utils.functional import cached_property

from ..core.llm.prices import total_cost
from ..core.tools.builtin import FINAL_ANSWER, OFF_SCHEMA
from ..models import Approval, ModelCall, Run, Step, ToolCall, Trial
from ..runtime.engine.replay import RecordedCalls
from ..runtime.state.policy import DIVERGED
from .scoring import succeeded


class Facts:
    def __init__(self, trial: Trial, sources: list[Run]) -> None:
        self._trial, self._sources, self._record = trial, sources, RecordedCalls(sources)
        calls = ToolCall.objects.filter(run__trial=trial).order_by()
        self.diverged: dict[Any, list[ToolCall]] = defaultdict(list)
        # A draft that wants a side effect only escalates the call, as it would in real use.
        unmade = calls.filter(error_code=DIVERGED, attempts=0, run__shadow="").order_by("pk")
        for call in unmade.select_related("run").only("name", "arguments", "run__root"):
            self.diverged[call.run.root_id].append(call)
        # A replayed delegation cost nothing here. Count its recorded cost, since real use would pay it.
        replayed = calls.exclude(replay_of=None)
        self._prices: dict[Any, Decimal | None] = dict(
            Run.objects.filter(parent_call__in=replayed.values("replay_of")).values_list("parent_call", "total_cost")
        )
        self._replayed: dict[Any, list[Any]] = defaultdict(list)
        for root_id, recorded in replayed.values_list("run__root", "replay_of"):
            self._replayed[root_id].append(recorded)

    def cost(self, run: Run) -> Decimal | None:
        return total_cost([run.total_cost, *(self._prices.get(pk, Decimal(0)) for pk in self._replayed[run.pk])])

    def acted(self, run: Run) -> bool:
        """Whether it made, replayed or asked for a side effect or a wait for a person."""
        calls = self._record.of(run.pk) | self._record.with_all_below(self._replayed[run.pk])
        return run.pk in self.diverged or not self._recorded_acts.isdisjoint(calls)

    def skipped(self, source: Run | None, run: Run) -> list[str]:
        """Return the original's side effects that a successful case never asked for."""
        if source is None or not succeeded(run):
            return []
        left = self._record.of(source.pk) - self._record.with_all_below(self._replayed[run.pk])
        return sorted(name for pk in left if (name := self._record.writes.get(pk)))

    def steps(self, run: Run) -> int:
        """An accepted draft's steps are the run's own by now. Otherwise add those of the longest draft."""
        is_accepted = run.cascade and run.cascade["outcome"] == "accepted"
        drafts = [] if is_accepted else self._drafts[run.pk]
        return self._steps[run.pk] + max((self._steps[pk] for pk in drafts), default=0)

    def seconds(self, run: Run) -> float:
        """The wait for its own model, after that for its slowest draft."""
        return self._seconds[run.pk] + max((self._seconds[pk] for pk in self._drafts[run.pk]), default=0.0)

    @cached_property
    def corrected(self) -> set[Any]:
        """The runs whose first answer did not fit the output schema."""
        found = set()
        for steps in self._of_runs(Step):
            prompts = steps.filter(kind=Step.Kind.ACTION).values_list("run", "prompt")
            found |= {run_id for run_id, prompt in prompts if prompt.startswith(OFF_SCHEMA)}
        for calls in self._of_runs(ToolCall):
            found |= set(calls.filter(name=FINAL_ANSWER).exclude(error_code="").values_list("run", flat=True))
        return found

    @cached_property
    def _recorded_acts(self) -> set[Any]:
        roots = {source.root_id for source in self._sources}
        writes = ToolCall.objects.filter(run__root__in=roots, has_effects=True).values_list("pk", flat=True)
        return {*writes, *Approval.objects.filter(run__root__in=roots).values_list("call", flat=True)}

    @cached_property
    def _drafts(self) -> dict[Any, list[Any]]:
        drafts = Run.objects.filter(parent_call=None, shadow=Run.Shadow.DRAFT).order_by()
        found = defaultdict(list)
        for some in (drafts.filter(trial=self._trial), drafts.filter(parent__in=self._sources)):
            for parent, pk in some.values_list("parent", "pk"):
                found[parent].append(pk)
        return found

    @cached_property
    def _steps(self) -> Counter[Any]:
        counts = (steps.filter(kind=Step.Kind.ACTION).values_list("run") for steps in self._of_runs(Step))
        return Counter(dict(pair for some in counts for pair in some.annotate(Count("pk"))))

    @cached_property
    def _seconds(self) -> dict[Any, float]:
        sums = (
            calls.values_list("run").annotate(total=Sum("seconds", default=0.0)) for calls in self._of_runs(ModelCall)
        )
        return defaultdict(float, (pair for some in sums for pair in some))

    def _of_runs(self, model: type[Model]) -> list[QuerySet[Any]]:
        """The rows of the trial's runs, and those of the recorded runs and their drafts. Each query has an index."""
        recorded = Run.objects.filter(Q(pk__in=[run.pk for run in self._sources]) | Q(parent__in=self._sources))
        rows = model._default_manager.order_by()
        return [rows.filter(run__trial=self._trial), rows.filter(run__in=recorded)]
