"""The geometry of small charts. Templates draw them as SVG, which needs neither scripts nor inline styles."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from django.utils.html import format_html_join


@dataclass(frozen=True)
class Box:
    """One bar segment. Its position and size are percentages of the chart."""

    x: float
    y: float
    width: float
    height: float
    series: str
    title: str


@dataclass(frozen=True)
class Bars:
    title: str
    top: str
    first: str
    last: str
    series: list[str]
    boxes: list[Box]

    @property
    def rectangles(self) -> str:
        """The boxes as SVG. A template's loop is slow over hundreds of them."""
        return format_html_join(
            "",
            '<rect class="{}" x="{}" y="{}" width="{}" height="{}"><title>{}</title></rect>',
            (
                (box.series, *(f"{each:.3f}" for each in (box.x, box.y, box.width, box.height)), box.title)
                for box in self.boxes
            ),
        )


def bars(title: str, labels: list[str], series: Mapping[str, Sequence[float]], words: Callable[[float], str]) -> Bars:
    """Lay out a stacked bar chart."""
    top = round_up(max(map(sum, zip(*series.values(), strict=True))))
    slot, boxes = 100 / len(labels), []
    for place, label in enumerate(labels):
        y = 100.0
        for name, amounts in series.items():
            if height := amounts[place] / top * 100:
                y -= height
                said = f"{label}: {words(amounts[place])}{f' {name}' if len(series) > 1 else ''}"
                boxes.append(Box((place + 0.1) * slot, y, slot * 0.8, height, name, said))
    return Bars(title, words(top), labels[0], labels[-1], list(series), boxes)


def round_up(highest: float) -> float:
    """A round number for the end of an axis."""
    if highest <= 0:
        return 1
    unit = 10.0 ** math.floor(math.log10(highest))
    return math.ceil(highest / unit) * unit
