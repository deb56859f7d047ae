"""Puts arguments into a URL, in such a way that they cannot change its host or the structure of its path."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, unquote

from ..core.declared.placeholders import PATH_SLOT, path_placeholders
from ..core.errors import ToolError
from ..core.jsonvalues import JSONObject, as_text

_LONGEST_SEGMENT = 256


def fill_path(path: str, arguments: JSONObject, may_hold_slash: Collection[str] = ()) -> str:
    def filled(slot: re.Match[str]) -> str:
        name = slot[1]
        items = arguments[name] if isinstance(arguments[name], list) and arguments[name] else [arguments[name]]
        text = ",".join(_path_value(name, item, name in may_hold_slash) for item in items)
        # What follows the slot could complete the escape, for a proxy that decodes twice.
        if re.search("%25.?$", text) and re.match("[{0-9A-Fa-f]", path[slot.end() :]):
            raise refusal(name, 'this path value may not end in "%"')
        return text

    return PATH_SLOT.sub(filled, path)


def query_value(name: str, value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise refusal(name, "a query takes only plain values, or a list of them")
    return ",".join(map(as_text, items))


def _path_value(name: str, value: Any, slash_allowed: bool) -> str:
    if isinstance(value, list | dict | None):
        raise refusal(name, "a path takes only a plain value, or a list of them")
    text = as_text(value)
    if len(text) > _LONGEST_SEGMENT:
        raise refusal(name, f"a path takes at most {_LONGEST_SEGMENT} characters")
    # Check the decoded value, because many servers decode a path before routing it, and some proxies decode it twice.
    decoded = unquote(text)
    parts = decoded.split("/") if slash_allowed else [decoded]
    forbidden = any(char in "/\\?#" or char < " " or char == "\x7f" for part in parts for char in part)
    # A value that spans segments is often a Git name, such as "main...dev". Only a segment of dots can climb.
    climbs = any(not part.partition(";")[0].strip(". ") if slash_allowed else ".." in part for part in parts)
    if forbidden or climbs or "%25" in text or any(part in ("", ".") for part in parts):
        hint = " (a slash needs allow_slash on the parameter)" if "/" in decoded and not slash_allowed else ""
        rule = 'a path value may not be empty or ".", nor hold "..", / \\ ? # or a control character'
        raise refusal(name, rule + hint)
    return quote(text, safe="/" if slash_allowed else "")


def refusal(name: str, rule: str) -> ToolError:
    return ToolError(f'Invalid argument "{name}": {rule}.', code="invalid_arguments")


def script_request(verb: str, path: str, data: Any) -> tuple[str, list[tuple[str, str]], Any]:
    """Return the path, query and body of a script's call.

    `data` fills the path's placeholders, and the rest becomes the query or the body.
    """
    slots = path_placeholders(path)
    if missing := [name for name in slots if not isinstance(data, dict) or name not in data]:
        raise ValueError(f"nothing fills {{{missing[0]}}} in the path")
    filled = fill_path(path, data if slots else {})
    # A script may have built the path from its arguments, so it must at least stay under the base URL.
    route = unquote(unquote(filled.partition("?")[0]))
    if "//" in route or "\\" in route or {".", ".."} & set(route.split("/")) or not route.isprintable():
        raise ValueError('a path may not hold "//", a backslash, or a segment of dots')
    rest = {name: value for name, value in data.items() if name not in slots} if isinstance(data, dict) else data
    if verb != "get":
        return filled, [], None if slots and not rest else rest
    if not isinstance(rest, dict | None):
        raise ValueError("the query must be an object")
    return filled, [(name, query_value(name, item)) for name, item in (rest or {}).items() if item is not None], None
