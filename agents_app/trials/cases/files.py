"""Cases as JSON Lines or CSV."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from django.http import HttpResponse

from ...core import jsonvalues, tomlfiles
from ...core.errors import ConfigurationError, InvalidRequest, shorten
from ...models import Case
from . import records, tables

LARGEST_FILE = 50_000_000
MAX_CASES = 20_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCE = re.compile(r"\A```.*|(?<=\n)```\s*\Z")  # Around a file that was copied from a chat.
_BETWEEN_CASES = re.compile(r"[\s,\ufeff]*")


def read(content: bytes, name: str) -> list[Case]:
    """Return all of the file's cases, unsaved, or raise InvalidRequest."""
    try:
        if content.startswith(_WORKBOOKS):
            raise InvalidRequest('is a workbook or an archive. Save the sheet as "CSV UTF-8".')
        text = tomlfiles.decoded(content, LARGEST_FILE)
        text = _FENCE.sub("", text) if text.startswith("```") else text
        cases = list(islice(_read_json(text) if _is_json(text, name) else tables.read(text), MAX_CASES + 1))
        if not cases:
            raise InvalidRequest("has no cases.")
        if len(cases) > MAX_CASES:
            raise InvalidRequest(f"has more than {MAX_CASES:,} cases. Split it.")
    except (InvalidRequest, ConfigurationError) as error:
        raise InvalidRequest(f"{shorten(name)}: {error}", code="invalid_cases") from None
    return cases


def write(cases: Iterable[Case], name: str) -> bytes:
    """Return CSV if the name ends in .csv, and otherwise JSON Lines."""
    if name.lower().endswith(".csv"):
        return tables.write(cases).encode("utf-8-sig")  # Without the byte order mark, Excel does not read UTF-8.
    return "".join(f"{jsonvalues.dumps(records.as_object(case))}\n" for case in cases).encode()


def download(cases: Iterable[Case], name: str) -> HttpResponse:
    kind = "text/csv" if name.endswith(".csv") else "application/jsonl"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return HttpResponse(write(cases, name), content_type=f"{kind}; charset=utf-8", headers=headers)


def _is_json(text: str, name: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text)) or name.lower().endswith((".jsonl", ".ndjson", ".json"))


def _read_json(text: str) -> Iterator[Case]:
    """Read objects one after another, whether each has a line of its own, several lines, or a place in an array."""
    decoder, at, end = json.JSONDecoder(), 0, len(text.rstrip())
    if text.lstrip().startswith("[") and text.endswith("]", 0, end):
        at, end = text.index("[") + 1, end - 1
    while (start := _skip(text, at)) < end:
        try:
            _, at = decoder.raw_decode(text, start)
            yield records.from_object(jsonvalues.loads(text[start:at], object_pairs_hook=jsonvalues.unambiguous))
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            raise InvalidRequest(f"line {line}: {_problem(error, text[start : start + 61])}") from None


def _skip(text: str, at: int) -> int:
    found: Any = _BETWEEN_CASES.match(text, at)
    return int(found.end())


def _problem(error: Exception, beginning: str) -> str:
    if isinstance(error, InvalidRequest):
        return error.message
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    shown = shorten(beginning.partition("\n")[0], 60)
    return f'{shown} is not valid JSON: {cause}. Write each case like {{"task": "...", "expected": "..."}}.'
