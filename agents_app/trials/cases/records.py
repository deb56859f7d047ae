"""What a case holds, whichever file, form or request it comes from."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from ...core.errors import InvalidRequest, shorten
from ...core.jsonvalues import JSONObject, dumps
from ...models import Case
from ...runtime.control.start import MAX_REQUEST_CHARACTERS
from .matching import bare_name

PARTS = ("task", "inputs", "expected")
_OTHER_WORDS_FOR_EXPECTED = ("answer", "output", "label", "target", "ideal", "groundtruth", "reference")

Path = tuple[str, ...]
"""A part of a case, and the names of a field inside it."""


def path_of(name: str) -> Path:
    """Return where a column or a key belongs, such as ("expected", "total"). It is empty for any other, like notes."""
    part, *fields = (each.strip() for each in name.split("."))
    part = part.lower()
    return (part, *fields) if part in PARTS and all(fields) and not (part == "task" and fields) else ()


def check_names(names: Iterable[str]) -> None:
    """Refuse a name that was probably meant as a part which is missing, because its values would be lost."""
    paths = {name: path_of(name) for name in names}
    missing = [part for part in ("inputs", "expected") if not any(path[:1] == (part,) for path in paths.values())]
    for name in (name for name, path in paths.items() if not path):
        word = bare_name(name.partition(".")[0])
        meant = get_close_matches(word[:40], ("inputs", "expected") if "." in name else missing, cutoff=0.8)
        meant += [part for part in missing if word.startswith(part)]
        if word in _OTHER_WORDS_FOR_EXPECTED and "expected" in missing:
            meant.append("expected")
        if meant:
            raise InvalidRequest(
                f'"{shorten(name, 60)}" would be ignored. Name it "{meant[0]}", or "{meant[0]}.FIELD" if it is one '
                'field. If it is only a note, name it "notes".'
            )


def from_values(values: Iterable[tuple[Path, Any]]) -> Case:
    record: JSONObject = {}
    for path, value in sorted(values, key=lambda each: len(each[0])):
        holder = record
        for name in path[:-1]:
            if not isinstance(holder := holder.setdefault(name, {}), dict):
                break
        if not isinstance(holder, dict) or path[-1] in holder:
            raise InvalidRequest(
                f'"{shorten(".".join(path), 60)}" is given twice, or both whole and by field. Keep one.'
            )
        holder[path[-1]] = value
    case = Case(task=record.get("task", ""), inputs=record.get("inputs", {}), expected=record.get("expected"))
    check(case)
    return case


def from_object(record: Any) -> Case:
    if not isinstance(record, dict):
        raise InvalidRequest(f'A case is an object with "task" and "expected", and not {shorten(dumps(record), 60)}.')
    check_names(record)
    return from_values((path, value) for name, value in record.items() if (path := path_of(name)) and value is not None)


def as_object(case: Case) -> JSONObject:
    """Return the case's content. Whose it is and its context never leave the database."""
    return {"task": case.task, "inputs": case.inputs, "expected": case.expected}


def check(case: Case) -> None:
    if not isinstance(case.task, str):
        raise InvalidRequest(f'The task must be text, and not {shorten(dumps(case.task), 60)}. Put data in "inputs".')
    if not isinstance(case.inputs, dict):
        given = shorten(dumps(case.inputs), 60)
        raise InvalidRequest(f'The inputs must be a JSON object such as {{"city": "Oslo"}}, and not {given}.')
    if not (case.task.strip() or case.inputs):
        raise InvalidRequest('The case has no "task" and no "inputs". Give it one of them.')
    if max(len(case.task) + len(dumps(case.inputs)), len(dumps(case.expected))) > MAX_REQUEST_CHARACTERS:
        raise InvalidRequest(
            f"A task with its inputs, and an expected answer, may each hold {MAX_REQUEST_CHARACTERS:,} characters."
        )
