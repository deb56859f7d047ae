"""Recognises tool calls that a model wrote as text, where its server should have parsed them."""

import ast
import html
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ..jsonvalues import JSONObject, as_text, jsonable
from ..llm.types import CallRequest
from ..tools.builtin import FINAL_ANSWER, READ_RESULT
from ..tools.tool import Tool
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
    rf"(?!</)(?:{_WRAPPER})(?=\s*+(?:[\[{{<`]|[\w.:-]++\s*+[\[{{<(]|\Z))|{_FUNCTION}|```tool_(?:code|call)"
    r"|<[|\uff5c]tool[_▁]calls?[_▁](?:section_)?begin|<start_function_call>|\bto=functions\.",
    re.IGNORECASE,
)
_ELEMENT = re.compile(rf"{_FUNCTION}(.*?)</(?:function|[\w\uff5c]{{0,20}}:?invoke)>", re.DOTALL)
_PARAMETER = re.compile(r"""\s*<parameter(?:=| name=)["']?([^"'>]+)["']?>\n?(.*?)\n?</parameter>\s*""", re.DOTALL)
# Arguments in brackets, starting with a value. A signature, such as `f(query: str)`, starts with a type.
_ARGUMENTS = rf"""\(\s*+(?=\w++ *=|(?:\w++: *)?["'\d{{]|\))(?:{loose_json.STRING}|[^()"']|\([^()]*+\))*+\)"""
# Named arguments whose quotes or brackets do not pair up. No sentence may follow a closing bracket.
_SLOPPY_ARGUMENTS = r"\(\w++=(?:(?!\) [\w=-]).)*\)"
# A line that is a name with its arguments. A deeper indent marks a block of code.
_NAMED_LINE = re.compile(
    r"^ {0,3}+(?:Action: *+([\w.-]++)\s*+Action Input:"
    rf"|(?:\[|print\((?=default_api|\w++\(\w++=))?([\w.-]++)(?:{_ARGUMENTS}|{_SLOPPY_ARGUMENTS})"
    r"(?:[])]?;?(?:<\|\w++\|>)?[ \t\r]*+$|,\s*+[\w.-]++\()"
    r"|(?=.*[{}>,][ \t\r]*+$)"
    r"(?:(?:call:)?([a-z_][\w.-]*+)(?::?\s*+\{\s*+\"|\{\w++:)|<([\w-]++)(?:>\s*+[<{]| \w+=[\"'])))",
    re.MULTILINE,
)
# A line that begins with some other tag for calls, such as <use_mcp_tool>. The tool's name follows.
_OTHER_TAG = re.compile(r"^[ \t]*+<\w{0,20}?(?:tool|function)(?:_code|_name|_request|_use)?[ >]", re.MULTILINE)
_FENCE = re.compile(r"(?:```|~~~)[\w-]*+(.*?)(?:```|~~~)", re.DOTALL)
_ESCAPED = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "params", "action_input", "tool_input")
_NAME_IN_BROKEN_JSON = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*:\s*["']([^"']{{1,200}})["']""")
_ARGUMENTS_IN_BROKEN_JSON = re.compile(rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*:""")
_MOST_LOOKED_AT = 1000


@dataclass(frozen=True)
class Written:
    calls: tuple[CallRequest, ...] = ()
    """Empty if they cannot be read with certainty, or if text follows them."""
    form: Literal["markup", "bare", "after prose"] = "bare"
    """Unless the reply is nothing but call markup, the model may only be showing a call."""


def written_calls(text: str, tools: Mapping[str, Tool]) -> Written | None:
    """Return the calls that the text attempts, or None if it is no attempt. A call inside a sentence is a mention."""
    marks = islice(_MARKUP.finditer(text[: loose_json.LONGEST_SEARCHED]), _MOST_LOOKED_AT)
    if mark := next((each for each in marks if not _is_quoted(text, each.start(), tools)), None):
        return Written(_in_markup(text, mark.start()), "after prose" if mark.start() else "markup")
    # The whole text may be calls, as JSON or as Python.
    try:
        whole = loose_json.parse(text)
        calls = _from_json(whole)
    except ValueError:
        whole = None
        calls = _from_python(text) if _NAMED_LINE.match(text) and len(text) <= 20_000 else []
    if calls and all(tool_meant(call.name, tools) for call in calls[:_MOST_LOOKED_AT]):
        return Written(tuple(calls))
    if any(_is_json_call(found, text, tools) for found in islice(loose_json.find(text), _MOST_LOOKED_AT)):
        return Written()
    return Written() if _is_odd_json_call(whole, tools) or _has_named_call(text, tools) else None


def is_shown_in(text: str, calls: Iterable[CallRequest]) -> bool:
    """Whether the text holds call markup and every word of one of the calls, however it is escaped or laid out."""
    text = _unescaped(text)
    if not _MARKUP.search(text):
        return False
    words = _words(text)
    return any(_words(_unescaped(f"{call.name} {as_text(call.arguments)}")) <= words for call in calls)


def _unescaped(text: str) -> str:
    return html.unescape(_ESCAPED.sub(lambda each: chr(int(each[1], 16)) if each[1] else " " if each[2] else "", text))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _is_quoted(text: str, position: int, tools: Collection[str]) -> bool:
    """Whether the position is inside inline code, a quotation, or a code block that is about none of these tools."""
    line = _line_before(text, position).replace("```", "")
    if line.count("`") % 2 or line.replace('\\"', "").count('"') % 2 or line.startswith("> "):
        return True
    return bool(text.count("```", 0, position) % 2) and not _names_a_tool(text, position, tools)


def _line_before(text: str, position: int) -> str:
    return text[max(position - 2000, 0) : position].rpartition("\n")[2]


def _names_a_tool(text: str, position: int, tools: Collection[str]) -> bool:
    return any(word in tools for word in re.findall(r"[\w-]+", text[position : position + 300]))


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
    before = _line_before(text, found.start)
    goes_on = re.match(r"`(?!`)|\)|[ ,;]*[^\W\dA-Z]", text[found.end : found.end + 20])
    if before.startswith("> ") or (before and goes_on):
        return False  # It is quoted, or part of a sentence or of code.
    if isinstance(found.value, dict) and found.value.keys() & {"answer", "result", "output"}:
        return False  # It reports on calls that were made.
    written = text[found.start : found.end]
    # A tool's definition has a name and parameters too.
    if not _ARGUMENTS_IN_BROKEN_JSON.search(written) or '"properties"' in written:
        return False
    return any(tool_meant(name, tools) for name in _NAME_IN_BROKEN_JSON.findall(written)[:20])


def _is_odd_json_call(value: Any, tools: Mapping[str, Tool]) -> bool:
    """Whether the value is a call to a tool that does not exist, or one with its arguments in the wrong place."""
    if not isinstance(value, dict):
        return False
    if value.keys() == {"name", "arguments"} and isinstance(value["arguments"], dict):
        return bool(tools.keys() - {FINAL_ANSWER, READ_RESULT})
    # "action" is left out, because an answer may well name the action that it recommends.
    ways = [(value[key], value.keys() - {key}) for key in _NAME_KEYS if key in value and key != "action"]
    ways += [(name, set(inner)) for name, inner in value.items() if len(value) == 1 and isinstance(inner, dict)]
    schemas = ((tools[name].input_schema, keys) for name, keys in ways if isinstance(name, str) and name in tools)
    # A name alone may be a router's answer, unless the tool needs no arguments.
    return any((keys or not each.get("required")) and keys <= {*each.get("properties", ())} for each, keys in schemas)


def _has_named_call(text: str, tools: Collection[str]) -> bool:
    """Whether a line calls a tool. Code in a fence may be the answer, so it counts only if the call is all there is."""
    fenced = _FENCE.fullmatch(text)
    text = (fenced[1].strip() if fenced and "\n" not in fenced[1].strip() else _FENCE.sub("", text))[-20_000:]
    lines, tags = (islice(each.finditer(text), _MOST_LOOKED_AT) for each in (_NAMED_LINE, _OTHER_TAG))
    is_named = any(tool_meant("".join(each.groups("")), tools) for each in lines)
    return is_named or any(_names_a_tool(text, each.end(), tools) for each in tags)
