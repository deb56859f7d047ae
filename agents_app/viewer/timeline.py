"""The tree of runs, requests and calls as bars on one time axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from .trace import RunView

_DEEPEST_INDENT = 6
_THINNEST = 0.8


@dataclass(frozen=True)
class Bar:
    label: str
    kind: str
    status: str
    link: str
    depth: int
    seconds: float
    x: str
    width: str
    """A percentage of the axis, as text. A template would localise a number, and SVG cannot read a decimal comma."""


class _Axis:
    def __init__(self, start: datetime, end: datetime | None) -> None:
        self.start, self.end = start, end or timezone.now()
        self.span = max((self.end - start).total_seconds(), 0.001)

    def bar(
        self, label: str, kind: str, status: str, link: str, depth: int, when: tuple[datetime, datetime | None]
    ) -> Bar:
        seconds = ((when[1] or self.end) - when[0]).total_seconds()
        x = min(max((when[0] - self.start).total_seconds() / self.span * 100, 0), 100 - _THINNEST)
        width = min(max(seconds / self.span * 100, _THINNEST), 100 - x)
        return Bar(label, kind, status, link, min(depth, _DEEPEST_INDENT), seconds, f"{x:.2f}%", f"{width:.2f}%")


def bars(top: RunView) -> list[Bar]:
    return list(_bars(top, _Axis(top.run.created_at, top.run.finished_at), 0, "#top"))


def _bars(view: RunView, axis: _Axis, depth: int, link: str) -> Iterator[Bar]:
    run = view.run
    yield axis.bar(run.agent, "agent", run.status, link, depth, (run.created_at, run.finished_at))
    on_page = {each.child.run.pk for step in view.steps for each in step.calls if each.child}
    for child in (child for child in (*view.drafts, *view.children) if child.run.pk not in on_page):
        yield from _off_page_bars(child, axis, depth + 1)
    for shown in view.steps:
        anchor = f"#step-{shown.step.pk}"
        for attempt in filter(None, [*shown.failures, getattr(shown.step, "model_call", None)]):
            when = attempt.started_at, attempt.started_at + timedelta(seconds=attempt.seconds)
            yield axis.bar(attempt.model, "model", "failed" if attempt.error_code else "", anchor, depth + 1, when)
        for each in shown.calls:
            call, anchor = each.call, f"#call-{each.call.pk}"
            for approval in call.approvals.all():
                yield axis.bar("a person", "person", "", anchor, depth + 1, (approval.created_at, approval.decided_at))
            if each.child:
                yield from _bars(each.child, axis, depth + 1, anchor)
            elif call.started_at:
                yield axis.bar(call.name, "tool", call.status, anchor, depth + 1, (call.started_at, call.finished_at))


def _off_page_bars(view: RunView, axis: _Axis, depth: int) -> Iterator[Bar]:
    """Yield bars for runs whose steps are not on this page. Each links to that run's own page."""
    run = view.run
    label = f"draft: {run.model}" if run.is_draft else run.agent
    yield axis.bar(label, "agent", run.status, run.get_absolute_url(), depth, (run.created_at, run.finished_at))
    for child in (*view.drafts, *view.children):
        yield from _off_page_bars(child, axis, depth + 1)
