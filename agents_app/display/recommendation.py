"""A trial's search for a cascade, laid out for people: the plot of cost against quality, and the best options."""

import math
from dataclasses import dataclass
from pprint import pformat

from ..core.agents import AGENTS
from ..core.tomlfiles import write_toml
from ..models import Trial
from ..trials.cascades.finding import Finding, Point
from .charts import round_up
from .values import dollars

_BEST_LISTED = 8
_MARKS = {"full": "■", "recommended": "★", "single": "●", "cascade": "○"}


@dataclass(frozen=True, kw_only=True)
class Mark:
    """One option. Its coordinates are percentages of the plot, measured from the top left."""

    name: str
    kind: str
    quality: str
    cost: str
    relative_cost: float | None
    accepted: float | None
    x: float
    y: float

    @property
    def symbol(self) -> str:
        return _MARKS[self.kind]


@dataclass(frozen=True, kw_only=True)
class Plot:
    top: str
    bottom: str
    right: str
    margin_y: float
    marks: list[Mark]
    """In the order of drawing, which puts the full model and the recommendation on top."""
    best: list[Mark]


def plot(found: Finding) -> Plot | None:
    """Return None unless the full model and something else have both a cost and a quality."""
    placed = {
        each: (float(cost) / found.cases, each.quality)
        for each in found.points
        if (cost := each.option.cost_with_audits) is not None and each.quality is not None
    }
    if found.full is None or found.full not in placed or len(placed) < 2:
        return None
    costs, qualities = zip(*placed.values(), strict=True)
    least = max(placed[found.full][1] - found.margin, 0)
    # The axis covers only the range in use, because the differences that matter are a point or two.
    top = min(math.floor(max(qualities) * 50) + 1, 50) / 50
    bottom = max(math.ceil(min(least, *qualities) * 50) - 1, 0) / 50
    right = round_up(max(costs) * 1.05)

    def height(quality: float) -> float:
        return round((top - quality) / (top - bottom) * 100, 2)

    marks = {
        each: Mark(
            name=each.option.name,
            kind=_kind(each, found),
            quality=f"{quality:.1%}",
            cost=dollars(cost),
            relative_cost=each.relative_cost,
            accepted=each.accepted,
            x=round(cost / right * 100, 2),
            y=height(quality),
        )
        for each, (cost, quality) in placed.items()
    }
    return Plot(
        top=f"{top:.0%}",
        bottom=f"{bottom:.0%}",
        right=dollars(right),
        margin_y=height(least),
        marks=sorted(marks.values(), key=lambda each: -list(_MARKS).index(each.kind)),
        best=_best(list(marks.values())),
    )


def _kind(point: Point, found: Finding) -> str:
    if point is found.full:
        return "full"
    if point is found.recommended:
        return "recommended"
    return "cascade" if point.option.first else "single"


def _best(cheapest_first: list[Mark]) -> list[Mark]:
    """Return those that are better than everything cheaper, with the full model and the recommendation."""
    unbeaten: list[Mark] = []
    for mark in cheapest_first:
        if not unbeaten or mark.y < unbeaten[-1].y:
            unbeaten.append(mark)
    listed = unbeaten[-_BEST_LISTED:]
    return [each for each in cheapest_first if each in listed or each.kind in ("full", "recommended")]


def snippet(found: Finding, trial: Trial) -> str:
    """Return the recommendation for a definition file, or as the line of Python that applies it."""
    if found.measured is None:
        return ""
    if trial.agent not in AGENTS:
        return write_toml({"delegation_backends": [found.entry]}).strip()
    table = pformat(found.measured.backend.to_dict(), sort_dicts=False, width=100)
    return f'delegate_to("{trial.subject}", backend={table})' if trial.delegation else f"default_backend = {table}"


def as_text(found: Finding, trial: Trial) -> str:
    lines = [""]
    if drawn := plot(found):
        width = max(len(each.name) for each in drawn.best)
        lines.append(f"Best for the cost, by {found.measure}:")
        lines += [f"  {each.name:{width}}  {each.quality:>6}  {each.cost} a case" for each in drawn.best]
    return "\n".join([*lines, found.verdict, "", snippet(found, trial)]).rstrip()
