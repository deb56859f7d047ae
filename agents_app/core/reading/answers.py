"""Finds the structured answer in a reply's text."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from ..errors import ToolError, shorten
from ..jsonvalues import JSONObject, dumps, same
from ..schemas import problems, walk
from ..schemas.branches import Branches, kinds_of
from ..tools.builtin import OFF_SCHEMA
from . import loose_json
from .loose_json import Found
from .values import plain, read_value

_MOST_CANDIDATES = 1000
_KEY = re.compile(r"""["']([^"'\n]{1,200}+)["']\s*+:|[{,]\s*+(\w++)\s*+:""")
_STARTS_A_LINE = re.compile(r"(?:\A|[\n:>]|`(?:json)?)[ \t*]*\Z", re.IGNORECASE)
_MORE_KEYS = re.compile(r"""[\s\]}]*+,\s*+["'][^"'\n]{0,200}+["']\s*+:""")
_INTERVAL = re.compile(r"\\(?:left|right)\\?[][{}]|[\[(][^][(){}\n]{0,40}+[)\]]")
# Words that introduce something other than the answer.
_QUOTING = re.compile(
    r"(?:^\W*(?:input|given|sources?|references?)|\b(?:returned|said|says))[\s:*`]*(?:json\s*)?\Z", re.I | re.MULTILINE
)
_ENDS_A_LINE = re.compile(r"[ \t.*]*(?:\Z|[\r\n`<])")


def read_answer(text: str, schema: JSONObject | None) -> tuple[Any, list[str]]:
    """Return the answer and the repairs that it took, or raise ToolError with what the model has to correct."""
    if schema is None or not problems(schema, text):
        return text, []
    value, repairs = _locate(text, schema)
    read, change = read_value(value, schema)
    if found := problems(schema, read):
        # The model may have written the arguments of `final_answer`.
        if not (isinstance(value, dict) and value.keys() == {"answer"}) or "answer" in _declared_keys(schema):
            raise _refusal(found)
        read, change = read_value(value["answer"], schema)
        repairs.append('The answer was taken out of {"answer": ...}.')
        if problems(schema, read):
            raise _refusal(found)
    return plain(read), [*repairs, change] if change else repairs


def is_declared(value: Any, schema: JSONObject | None) -> bool:
    """Whether the value is an answer that the schema spells out, key by key."""
    first = value[0] if isinstance(value, list) and value else value
    if schema is None or not isinstance(first, dict) or problems(schema, value):
        return False
    return first.keys() <= {name for part in walk(schema) for name in part.get("properties", ())}


def without_answers(text: str, schema: JSONObject) -> str:
    """Return the text with a harmless object in place of each value that is an answer."""
    for found in reversed(list(islice(loose_json.find(text), _MOST_CANDIDATES))):
        with suppress(ToolError):
            if not found.problem and is_declared(read_answer(text[found.start : found.end], schema)[0], schema):
                text = f'{text[: found.start]}{{"": 0}}{text[found.end :]}'
    return text


def _locate(text: str, schema: JSONObject) -> tuple[Any, list[str]]:
    with suppress(ValueError):
        return loose_json.parse_strictly(text), []
    with suppress(ValueError):
        return loose_json.parse(text), ["The JSON was in a code fence, or loosely written."]
    found = list(islice(loose_json.find(text), _MOST_CANDIDATES + 1))
    if len(found) > _MOST_CANDIDATES:
        raise _refusal("the reply holds many JSON values. Send only the answer")
    keys = _declared_keys(schema)
    kinds = {kind for branch in Branches(schema).of(schema) for kind in kinds_of(branch)}
    candidates = [each for each in found if _is_candidate(each, text, keys, kinds)]
    if broken := next((each for each in candidates if each.problem), None):
        raise _refusal(f"the JSON is not valid ({broken.problem})")
    if candidates:
        # A list has no keys to tell the answer from the input, so one inside a sentence may be the answer too.
        lists = [each for each in found if _is_rival_list(each, text, schema)]
        if not all(same(each.value, candidates[0].value) for each in (*candidates, *lists)):
            raise _refusal("the reply holds several JSON values that differ. Send only the one that you mean")
        is_part = any(_MORE_KEYS.match(text, each.end) for each in candidates) or _has_loose_brackets(text, found)
        if is_part and not any(_is_fenced(each, text) for each in candidates):
            raise _refusal("the JSON is not valid (a bracket has no partner, or a quote is not escaped)")
        if not all(_QUOTING.search(_before(each, text)) for each in candidates):
            return candidates[0].value, ["The JSON was read from among other text."]
    if kinds and kinds <= {"object", "array", "null"}:
        # Say exactly what to send. Told only that it failed, a small model calls its tools again.
        names = shorten(", ".join(map(dumps, schema.get("properties", ()))), 400)
        wanted = f"a JSON object with the keys {names}" if names else "JSON"
        raise _refusal(
            f"the reply holds no JSON that is clearly the answer. Write the same answer as {wanted}, and nothing else"
        )
    return text, []


def _is_candidate(found: Found, text: str, keys: set[str], kinds: set[str]) -> bool:
    """Whether the model may have meant this as its answer, and not as part of a sentence."""
    written = text[found.start : found.end]
    if not found.is_closed:
        return True
    if isinstance(found.value, dict) and "properties" in found.value.keys() - keys:
        return False  # The model repeated the schema.
    # A value that is broken or of the wrong shape counts if it has the schema's keys. It may be a second thought.
    if keys and not keys.isdisjoint((quoted or bare).casefold() for quoted, bare in _KEY.findall(written)):
        return True
    is_object = written[0] == "{"
    if ("object" if is_object else "array") not in kinds or (is_object and keys and found.value != {}):
        return False
    stands_alone = _STARTS_A_LINE.search(_before(found, text)) and _ENDS_A_LINE.match(text, found.end)
    # Prose has brackets of its own, as in "see [1]".
    return bool(stands_alone or (is_object and (found.value or '"' in written)))


def _before(found: Found, text: str) -> str:
    return text[max(found.start - 40, 0) : found.start]


def _is_fenced(found: Found, text: str) -> bool:
    is_closed = text[found.end : found.end + 20].lstrip().startswith("```")
    return is_closed and _before(found, text).rstrip().lower().endswith(("```", "```json"))


def _is_rival_list(found: Found, text: str, schema: JSONObject) -> bool:
    """Whether it is a list that could be the answer, and neither a checkbox nor an index after a word."""
    is_other = text.startswith("[ ]", found.start) or _before(found, text)[-1:].isalnum()
    return isinstance(found.value, list) and not is_other and not problems(schema, found.value)


def _has_loose_brackets(text: str, found: list[Found]) -> bool:
    """Whether the text around the values opens or closes more than it should. Then they are parts of broken JSON."""
    starts, ends = [*(each.start for each in found), len(text)], [0, *(each.end for each in found)]
    # A closing bracket too many, straight after a value, hides nothing.
    around = _INTERVAL.sub(
        "", " ".join(text[end:start].lstrip("]}\n ") for end, start in zip(ends, starts, strict=True))
    )
    return around.count("{") != around.count("}") or around.count("[") != around.count("]")


def _declared_keys(schema: JSONObject) -> set[str]:
    branches = Branches(schema).of(schema)
    return {key.casefold() for each in branches for key in (*each.get("properties", ()), *each.get("required", ()))}


def _refusal(problem: str) -> ToolError:
    return ToolError(f"{OFF_SCHEMA}: {problem}.", code="invalid_result")
