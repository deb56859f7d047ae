"""A run and its descendants, as much as a page shows, read with a fixed number of queries."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

from django.db.models import Max, OuterRef, Q, Subquery

from ..core.code.blocks import text_before
from ..core.errors import shorten
from ..core.memory import references
from ..core.reading.stage import INLINE_THINKING
from ..core.tools.builtin import FINAL_ANSWER
from ..core.tools.sources import Source
from ..display.drafts import is_accepted
from ..display.values import LONGEST_TEXT
from ..models import Attachment, CascadeCall, GuardAction, ModelCall, Run, Step, ToolCall, citations
from ..models.journal import files_saved_by, files_saved_in
from ..runtime.history import attachments

PAGE = 40
# Show only a few sub-agents and steps, so that the page stays small. Each sub-agent's own page has the rest.
_CHILDREN_OPENED, _CHILD_STEPS = 8, 6
_FAILURES_SHOWN = _GUARD_ACTIONS_SHOWN = 200


@dataclass
class CallView:
    call: ToolCall
    child: "RunView | None"
    files: list[Attachment] = field(default_factory=list)


@dataclass
class StepView:
    step: Step
    text: str
    calls: list[CallView]
    failures: list[ModelCall]
    """The requests that failed before this reply came."""
    saved_files: list[Attachment] = field(default_factory=list)


@dataclass
class RunView:
    run: Run
    last: int
    steps: list[StepView] = field(default_factory=list)
    failures: list[ModelCall] = field(default_factory=list)
    """The requests that have failed since its last step."""
    first_shown: int = 0
    last_shown: int = 0
    children: list["RunView"] = field(default_factory=list)
    files: list[Attachment] = field(default_factory=list)
    saved_files: list[Attachment] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    guard_actions: list[GuardAction] = field(default_factory=list)
    drafts: list["RunView"] = field(default_factory=list)
    """They are not among `children`. Their steps are on their own pages, since an accepted run holds a copy."""
    audited: CascadeCall | None = None

    @property
    def accepted_draft(self) -> Run | None:
        return self.drafts[0].run if self.drafts and is_accepted(self.run) else None

    @property
    def is_at_end(self) -> bool:
        return self.last_shown >= self.last

    def walk(self) -> list["RunView"]:
        return [self, *(each for child in self.children for each in child.walk())]


def build(run: Run, until: int | None) -> RunView:
    """Build the view of a run. `until` is the last step to show, or None for the latest."""
    last = Step.objects.filter(run=OuterRef("pk")).values("run").annotate(last=Max("number")).values("last")
    tree = Run.objects.filter(root_id=run.root_id).defer("pins", "instructions").annotate(last=Subquery(last))
    views = {each.pk: RunView(each, each.last or 0) for each in tree.order_by("created_at")}
    for view in views.values():
        if view.run.parent_id:
            parent = views[view.run.parent_id]
            (parent.drafts if view.run.is_draft else parent.children).append(view)
    top = views[run.pk]
    top.last_shown = min(until or top.last, top.last)
    top.first_shown = max(top.last_shown - PAGE + 1, 1)
    newest = sorted(top.walk()[1:], key=lambda view: (not view.run.is_finished, view.run.created_at), reverse=True)
    for view in newest[:_CHILDREN_OPENED]:
        view.first_shown, view.last_shown = max(view.last - _CHILD_STEPS + 1, 1), view.last
    _fill({view.run.pk: view for view in top.walk()})
    _add_files(top)
    _add_saved_files(top)
    for pk, cited in citations.cited_by([view.run for view in top.walk()], top.run).items():
        views[pk].sources = cited
    _add_guard_actions(top)
    return top


def approvals_shown(view: RunView) -> set[Any]:
    calls = [call for step in view.steps for call in step.calls]
    own = {approval.pk for each in calls for approval in each.call.approvals.all()}
    return own.union(*(approvals_shown(each.child) for each in calls if each.child))


def _add_files(top: RunView) -> None:
    """Find the files that the task and the results refer to. A result can forge a reference to someone else's."""
    calls = [each for view in top.walk() for step in view.steps for each in step.calls]
    holders: list[tuple[RunView | CallView, Any]] = [(top, top.run.files), *((c, c.call.result) for c in calls)]
    wanted = [(view, references(value if isinstance(value, list) else [value])) for view, value in holders]
    if not any(media for _, media in wanted):
        return
    found = {str(each.pk): each for each in attachments.available_to(top.run)}
    for view, media in wanted:
        view.files = [found[each.attachment] for each in media if each.attachment in found]


def _add_saved_files(top: RunView) -> None:
    steps = [each for view in top.walk() for each in view.steps]
    by_step = files_saved_in(each.step for each in steps)
    for each in steps:
        each.saved_files = by_step.get(each.step.pk, [])
    by_run = files_saved_by([view.run for view in top.walk() if view.run.output is not None])
    for view in top.walk():
        view.saved_files = by_run.get(view.run.pk, [])


def _add_guard_actions(top: RunView) -> None:
    views = {view.run.pk: view for view in top.walk()}
    for action in list(GuardAction.objects.filter(run__in=views).reverse()[:_GUARD_ACTIONS_SHOWN])[::-1]:
        views[action.run_id].guard_actions.append(action)


def _fill(views: dict[Any, RunView]) -> None:
    opened = {pk: view for pk, view in views.items() if view.last_shown}
    windows = (Q(run=pk, number__range=(view.first_shown, view.last_shown)) for pk, view in opened.items())
    steps = Step.objects.filter(reduce(or_, windows, Q(pk=None))).defer("opaque")
    failures = defaultdict(list)
    failed = ModelCall.objects.filter(run__in=opened, step=None).exclude(error_code="")
    for attempt in reversed(list(failed.order_by("-started_at")[:_FAILURES_SHOWN])):
        failures[attempt.run_id].append(attempt)
    by_call = {view.run.parent_call_id: view for view in views.values()}
    for step in steps.select_related("model_call", "observation").prefetch_related("tool_calls__approvals"):
        view = views[step.run_id]
        step.run = view.run
        before = [attempt for attempt in failures[step.run_id] if attempt.started_at <= step.created_at]
        del failures[step.run_id][: len(before)]
        if step.kind not in (Step.Kind.TASK, Step.Kind.FINAL_ANSWER):
            # Show no failures on the page's first step, because they may belong to steps before it.
            view.steps.append(_step(step, by_call, before if step.number > view.first_shown else []))
    for pk, view in opened.items():
        view.failures = failures[pk] if view.is_at_end else []


def _step(step: Step, by_call: dict[Any, RunView], failures: list[ModelCall]) -> StepView:
    calls = list(step.tool_calls.all())
    for approval in (approval for call in calls for approval in call.approvals.all()):
        approval.run = step.run
    has_inline_thinking = any(decision["subject"] == INLINE_THINKING for decision in step.decisions)
    text = step.text[step.answer_start :] if has_inline_thinking else step.text
    text = text_before(text) if step.code else text
    # Hide the step's text if it is the run's answer, which the page shows separately.
    is_answer = step.run.output == text.strip() and not calls
    shown = [CallView(call, by_call.get(call.pk)) for call in calls if call.name != FINAL_ANSWER or call.error_code]
    return StepView(step, "" if is_answer else shorten(text.strip(), LONGEST_TEXT), shown, failures)
