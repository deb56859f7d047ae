"""Recognises tool calls that a model wrote as text, where its server should have parsed them."""

import ast
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..jsonvalues import JSONObject, as_text, jsonable
from ..llm.types import CallRequest
from . import loose_json
from .names import tool_meant

# The tags and tokens that chat templates put around calls.
_WRAPPER = (
    r"</?\|?(?:\w{1,20}:)?(?:tool_?calls?|function_?calls?|tool_use|python_tag|tool_call_(?:start|end))\|?>"
    r"|\[(?:TOOL_CALLS|(?:END_)?TOOL_REQUEST)\]"
)
_WRAPPERS = re.compile(rf"(?:\s|[;,]|{_WRAPPER})*+", re.IGNORECASE)
_FUNCTION = r"""<(?:function=|(?:[\w\uff5c]{1,20}:?)?invoke name=|function name=)["']?([^\s"'>]{1,200})["']?>"""
_MARKUP = re.compile(
    rf"(?:{_WRAPPER})(?=\s*+(?:[\[{{<`]|[\w.:-]++\s*+[\[{{<(]|\Z))|{_FUNCTION}|```tool_(?:code|call)"
    r"|<[|\uff5c]tool[_▁]calls?[_▁](?:section_)?begin|<start_function_call>|\bto=functions\.",
    re.IGNORECASE,
)
_ELEMENT = re.compile(rf"{_FUNCTION}(.*?)</(?:function|[\w\uff5c]{{0,20}}:?invoke)>", re.DOTALL)
_PARAMETER = re.compile(r"""\s*<parameter(?:=| name=)["']?([^"'>]+)["']?>\n?(.*?)\n?</parameter>\s*""", re.DOTALL)
# A line that begins with a name and its arguments: `Action: f`, `f {...}`, `f(x=1)` or `<f>`.
_NAMED_LINE = re.compile(
    r"^[ \t]*+(?:Action: *+([\w.-]++)\s*+Action Input:|([\w.-]++):?\s*+\{\s*+\"|\[?([\w.-]++)\((?=\w+=|[\"'\d{)])"
    r"|<([\w-]++)(?:>\s*+[<{]| \w+=[\"']))",
    re.MULTILINE,
)
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "action_input", "tool_input")
_NAME_IN_BROKEN_JSON = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*:\s*["']([^"']{{1,200}})["']""")
_ARGUMENTS_IN_BROKEN_JSON = re.compile(rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*:""")
_MOST_LOOKED_AT = 1000


@dataclass(frozen=True)
class Written:
    calls: tuple[CallRequest, ...] = ()
    """Empty if they cannot be read with certainty, or if text follows them."""
    is_explicit: bool = False
    """Whether the reply is nothing but call markup. Otherwise the model may only be showing a call."""


def written_calls(text: str, tools: Collection[str]) -> Written | None:
    """Return the calls that the text attempts, or None if it is no attempt. A call inside a sentence is a mention."""
    marks = islice(_MARKUP.finditer(text[: loose_json.LONGEST_SEARCHED]), _MOST_LOOKED_AT)
    if mark := next((each for each in marks if not _is_quoted(text, each.start())), None):
        return Written(_in_markup(text, mark.start()), is_explicit=not mark.start())
    if calls := _alone(text, tools):
        return Written(calls)
    if any(_is_json_call(found, text, tools) for found in islice(loose_json.find(text), _MOST_LOOKED_AT)):
        return Written()
    return Written() if _ends_with_named_call(text, tools) else None


def _is_quoted(text: str, position: int) -> bool:
    """Whether the position is inside inline code or a quotation."""
    line = text[max(position - 2000, 0) : position].rpartition("\n")[2].replace("```", "")
    return bool(line.count("`") % 2 or line.replace('\\"', "").count('"') % 2)


def _in_markup(text: str, position: int) -> tuple[CallRequest, ...]:
    calls: list[CallRequest] = []
    while len(text) <= loose_json.LONGEST_SEARCHED and len(calls) < _MOST_LOOKED_AT:
        if gap := _WRAPPERS.match(text, position):
            position = gap.end()
        if position == len(text):
            return tuple(calls)
        if element := _ELEMENT.match(text, position):
            more, position = _from_element(element[1], element[2]), element.end()
        elif (found := next(loose_json.find(text[position:]), None)) and not found.start:
            more, position = _from_json(found.value), position + found.end
        else:
            break
        if not more:
            break
        calls += more
    return ()


def _from_element(name: str, body: str) -> list[CallRequest]:
    if body.lstrip().startswith("{"):
        return [CallRequest(name=name, arguments=body)]
    arguments: JSONObject = {}
    position = 0
    while (parameter := _PARAMETER.match(body, position)) and parameter[1] not in arguments:
        if "<parameter" in parameter[2]:  # A closing tag is missing, so the value's end is unknown.
            break
        arguments[parameter[1]], position = parameter[2], parameter.end()
    return [] if body[position:].strip() else [CallRequest(name=name, arguments=arguments)]


def _alone(text: str, tools: Collection[str]) -> tuple[CallRequest, ...]:
    """Return the calls if the whole text is calls to these tools, as JSON or as Python."""
    try:
        calls = _from_json(loose_json.parse(text))
    except ValueError:
        calls = _from_python(text) if _NAMED_LINE.match(text) and len(text) <= 20_000 else []
    return tuple(calls) if all(tool_meant(call.name, tools) for call in calls[:_MOST_LOOKED_AT]) else ()


def _from_json(value: Any) -> list[CallRequest]:
    if isinstance(value, list):
        each = [_from_json(item) for item in value]
        return [call for calls in each for call in calls] if all(each) else []
    if not isinstance(value, dict):
        return []
    keys = value.keys() - {"id", "type", "index"}
    if keys & {"tool_calls", "tool_call", "function_call", "function"} and len(keys) == 1:
        return _from_json(value[keys.pop()])
    names, arguments = keys.intersection(_NAME_KEYS), keys.intersection(_ARGUMENT_KEYS)
    if len(names) != 1 or len(arguments) != 1 or len(keys) != 2 or not isinstance(name := value[names.pop()], str):
        return []
    given = value[arguments.pop()]
    return [CallRequest(name=name, arguments=given if isinstance(given, dict) else as_text(given or "{}"))]


def _from_python(text: str) -> list[CallRequest]:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("error")  # An unknown escape in a string is only a warning otherwise.
        tree = ast.parse(text, mode="eval").body
        nodes = tree.elts if isinstance(tree, ast.List) else [tree]
        calls = [n for n in nodes if isinstance(n, ast.Call) and not n.args and all(k.arg for k in n.keywords)]
        if len(calls) == len(nodes) and all(len({k.arg for k in c.keywords}) == len(c.keywords) for c in calls):
            return [
                CallRequest(
                    name=ast.unparse(call.func),
                    arguments=jsonable({each.arg: ast.literal_eval(each.value) for each in call.keywords}),
                )
                for call in calls
            ]
    return []


def _is_json_call(found: loose_json.Found, text: str, tools: Collection[str]) -> bool:
    if re.match(r"`?[ ,;]*[^\W\d]", text[found.end : found.end + 20]) and text[: found.start].rpartition("\n")[2]:
        return False  # The sentence goes on after it.
    written = text[found.start : found.end]
    # A tool's definition has a name and parameters too.
    if not _ARGUMENTS_IN_BROKEN_JSON.search(written) or '"properties"' in written:
        return False
    return any(tool_meant(name, tools) for name in _NAME_IN_BROKEN_JSON.findall(written)[:20])


def _ends_with_named_call(text: str, tools: Collection[str]) -> bool:
    """Whether the last paragraph has a line that calls a tool. Code in a fence is left alone: it may be the answer."""
    last = text[-20_000:].rpartition("```")[2].rpartition("\n\n")[2]
    lines = islice(_NAMED_LINE.finditer(last), _MOST_LOOKED_AT)
    return last.endswith((")", "]", "}", ">")) and any(tool_meant("".join(each.groups("")), tools) for each in lines)
