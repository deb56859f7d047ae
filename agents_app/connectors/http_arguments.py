"""Turns an HTTP tool's arguments into the parts of a request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from ..core.declared.parameters import Parameter
from ..core.jsonvalues import JSONObject, as_text, dumps
from .protocols import HttpOperation
from .urls import fill_path, refusal

Pairs = list[tuple[str, str]]
Spot = tuple[str, ...]
"""A key as servers nest it: "page[size]" is ("page", "size")."""
# A DELETE that lost its filter could delete everything.
_EMPTY = "it is required, and may not be empty"
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass(frozen=True, kw_only=True)
class Call(HttpOperation):
    repeatable: bool = False
    arguments: JSONObject = field(default_factory=dict)
    fixed_headers: Mapping[str, str] = field(default_factory=dict)
    """The tool's own headers. Unlike those that arguments fill, these may refer to secrets."""
    declared: frozenset[Spot] = frozenset()
    """Where the tool's parameters go in the query and the body. Many servers read those two as one."""
    fields: Mapping[str, Parameter] = field(default_factory=dict)
    """How each key of a form is written. The key "" is for a parameter that is the whole body."""


def build_call(
    method: str,
    path: str,
    parameters: list[Parameter],
    arguments: JSONObject,
    headers: dict[str, str],
    repeatable: bool,
) -> Call:
    """Raise ToolError for an argument that cannot be sent. `headers` holds the tool's own."""

    def given(place: str) -> list[tuple[Parameter, Any]]:
        here = (each for each in parameters if each.place == place)
        return [(each, arguments[each.name]) for each in here if arguments.get(each.name) is not None]

    chosen = {each.sent_keys[0]: _header_value(each, value) for each, value in given("header")}
    cookies = [f"{each.sent_keys[0]}={quote(_joined(each, value), safe=',')}" for each, value in given("cookie")]
    for each in parameters:
        value = arguments.get(each.name)
        is_blank = value is None or (value in ({}, []) and method != "GET")
        if each.place == "query" and each.required and is_blank:
            raise refusal(each.name, _EMPTY)
    declared = frozenset(_spot(*each.sent_keys) for each in parameters if each.place in ("query", "body")) - {()}
    in_body = [each for each in parameters if each.place == "body"]
    return Call(
        method=method,
        path=fill_path(path, arguments, [each.name for each in parameters if each.allow_slash]),
        query=[
            pair
            for each, value in given("query")
            for pair in checked(each, styled(each.sent_keys[0], value, each.style, bool(each.explode)), declared)
        ],
        declared=declared,
        headers={**chosen, "Cookie": "; ".join(cookies)} if cookies else chosen,
        fixed_headers=headers,
        body=_body(in_body, arguments, is_wanted="content-type" in map(str.lower, headers)),
        repeatable=repeatable,
        arguments=arguments,
        fields={"".join(each.sent_keys): each for each in in_body if len(each.sent_keys) < 2},
    )


def styled(name: str, value: Any, style: str | None, explode: bool) -> Pairs:
    """Write one value of a query or a form, in one of OpenAPI's styles."""
    if style == "json":
        return [(name, dumps(value))]
    if style == "deepObject":
        return _bracketed(name, value)
    if isinstance(value, dict) and explode:
        return [pair for key, item in value.items() for pair in styled(key, _plain(name, item), style, explode)]
    if isinstance(value, dict) and style:
        value = [part for pair in value.items() for part in pair]
    items = list(map(as_text, _plain(name, value)))
    return [(name, item) for item in items] if explode else [(name, _SEPARATORS.get(style or "", ",").join(items))]


def _plain(name: str, value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise refusal(name, "it takes only plain values, or a list of them")
    return [item for item in items if item is not None]


def _bracketed(name: str, value: Any) -> Pairs:
    """Write nested data as Rails, PHP and Stripe read it: a[b]=1, a[]=1 and a[0][b]=1."""
    if value in ({}, []):  # An empty value is how these servers are told to clear a field.
        return [(name, "")]
    if isinstance(value, dict):
        if any("[" in key or "]" in key for key in value):
            raise refusal(name, "its keys may not hold square brackets")
        return [pair for key, item in value.items() for pair in _bracketed(f"{name}[{key}]", item)]
    if isinstance(value, list):
        is_flat = not any(isinstance(item, list | dict) for item in value)
        return [pair for at, item in enumerate(value) for pair in _bracketed(f"{name}[{'' if is_flat else at}]", item)]
    return [(name, "" if value is None else as_text(value))]


def checked(parameter: Parameter, pairs: Pairs, declared: frozenset[Spot]) -> Pairs:
    """Return the pairs that one argument became, unless they change the meaning of the request."""
    if parameter.required and not pairs:
        raise refusal(parameter.name, _EMPTY)
    # An object's keys must not pose as another parameter, which has its own limits and approval condition.
    own = _spot(*parameter.sent_keys)
    others = [each for each in declared if own[: len(each)] != each]
    for key, spot in ((key, _spot(key)) for key, _ in pairs):
        if spot != own and any(spot[: len(each)] == each for each in others):
            raise refusal(parameter.name, f'"{key}" is an argument of its own')
    return pairs


def _spot(*keys: str) -> Spot:
    return tuple(part for key in keys for part in re.findall(r"[^\[\]]+", key))


def _joined(parameter: Parameter, value: Any) -> str:
    name = parameter.name
    if isinstance(value, dict) and parameter.explode:
        return ",".join(f"{key}={item}" for key, item in styled(name, value, "form", True))
    return styled(name, value, "json" if parameter.style == "json" else "form", False)[0][1]


def _header_value(parameter: Parameter, value: Any) -> str:
    text = _joined(parameter, value)
    # A server drops outer spaces, and would act on another value than the one that an approval condition saw.
    if not (text.isascii() and text.isprintable()) or text != text.strip():
        raise refusal(parameter.name, "a header takes only printable ASCII characters, with no space at either end")
    return text


def _body(parameters: list[Parameter], arguments: JSONObject, *, is_wanted: bool) -> Any:
    by_name = {each.name: each for each in parameters}
    if whole := next((each for each in parameters if not each.sent_keys), None):
        return arguments.get(whole.name)
    body: JSONObject = {}
    for name, value in arguments.items():
        if name in by_name:
            *outer, last = by_name[name].sent_keys
            holder = body
            for key in outer:
                holder = holder.setdefault(key, {})
            holder[last] = value
    return body if body or is_wanted else None
