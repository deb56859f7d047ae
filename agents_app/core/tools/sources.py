"""Sources, which a tool returns so that an answer can cite them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from typing import Any

from pydantic import ConfigDict, field_validator, model_serializer
from pydantic.dataclasses import dataclass

from ..jsonvalues import JSONObject, dumps, map_text

# No digits, which a guard could take for a phone number, and no vowels, which could spell words.
_LETTERS = "bcdfghjklmnpqrstvwxz"
_LENGTH = 8
MARKER = re.compile(rf"src-[{_LETTERS}]{{{_LENGTH}}}")
"""What a marker holds between its brackets. Models also write several in one pair."""
HOW_TO_CITE = (
    "To cite a source, write its marker, which begins with [src-, in your answer after what it supports. "
    "Copy markers exactly, and cite only sources that you use."
)
KEEP_MARKERS = "Keep each source's marker, which begins with [src-, beside the facts that came from it."

# Browsers read "//" and "/\" as the start of another host, and drop tabs and line breaks first.
_LINK = re.compile(r"https?://[^/\\\s]|/(?![/\\])", re.IGNORECASE)
_mark: ContextVar[Callable[[JSONObject], str] | None] = ContextVar("mark", default=None)


@dataclass(frozen=True, config=ConfigDict(defer_build=True))
class Source:
    """Something that an answer can cite. A tool returns it alone, or anywhere in its data."""

    title: str
    url: str = ""
    text: str = ""
    marker: str = field(default="", kw_only=True, compare=False)
    """In `run.sources`, what stands for it in the answer. The run chooses it, and not the tool."""

    @field_validator("title", "url", "text", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return "" if value is None else str(value)

    @property
    def link(self) -> str:
        """The URL if it is safe to link to, which an http, https or site-relative one is. Otherwise empty."""
        return self.url if _LINK.match(self.url) and self.url.isprintable() else ""

    @model_serializer
    def as_plain(self) -> JSONObject:
        fields = {"title": self.title, "url": self.url, "text": self.text}
        mark = _mark.get()
        return {"cite_as": mark(fields), **fields} if mark else fields


@contextmanager
def marking(digest: Callable[[str], bytes]) -> Iterator[set[str]]:
    """Give a marker to each Source that becomes JSON in this block, and collect those markers.

    With a keyed `digest`, the plain data beside a source cannot know its marker, and so cannot pose as it.
    """
    markers: set[str] = set()

    def mark(fields: JSONObject) -> str:
        letters = "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest(ascii(dumps(fields)))[:_LENGTH])
        markers.add(marker := f"[src-{letters}]")
        return marker

    token = _mark.set(mark)
    try:
        yield markers
    finally:
        _mark.reset(token)


def markers_in(text: str) -> list[str]:
    return [f"[{found}]" for found in MARKER.findall(text)]


def read(result: Any, markers: set[str]) -> Iterator[Source]:
    """Yield the sources in a stored result that have one of these markers."""
    if isinstance(result, dict) and isinstance(marker := result.get("cite_as"), str) and marker in markers:
        yield Source(result.get("title", ""), result.get("url", ""), result.get("text", ""), marker=marker)
    elif isinstance(result, dict | list):
        for item in result.values() if isinstance(result, dict) else result:
            yield from read(item, markers)


def cited(answer: str, sources: list[Source]) -> list[Source]:
    """Return the sources whose marker or link is in the answer, in the order in which it first cites them."""
    by_marker = {source.marker: source for source in reversed(sources)}
    places: dict[str, int] = {}
    for match in MARKER.finditer(answer):
        if (marker := f"[{match[0]}]") in by_marker:
            places.setdefault(marker, match.start())
    # Passages of one page share its link, which then cites only one of them.
    links = {"", "/", *(by_marker[marker].link for marker in places)}
    for source in sources:
        if source.link not in links and source.link in answer:
            links.add(source.link)
            if whole := re.search(rf"(?<![\w/.=-]){re.escape(source.link)}(?![.,;:!?]*[\w/#=&%~+-])", answer):
                places.setdefault(source.marker, whole.start())
    return [by_marker[marker] for marker in sorted(places, key=places.__getitem__)]


def number_sources(answer: Any, sources: Iterable[Source]) -> Any:
    """Return text or JSON data for a reader, with each of these sources' markers replaced by its place in the list."""
    if not isinstance(answer, str | dict | list | int | float | None):
        raise TypeError(f"Give number_sources text or run.output, not a {type(answer).__name__}.")
    numbers = {source.marker: str(number) for number, source in enumerate(sources, 1)}
    return map_text(answer, lambda text: MARKER.sub(lambda found: numbers.get(f"[{found[0]}]", found[0]), text))
