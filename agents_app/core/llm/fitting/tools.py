"""Fits a request's tools to its provider, and reads the reply's calls back under their real names."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from ...errors import shorten
from ...jsonvalues import JSONObject, dumps
from ...reading.names import bare_name
from ...schemas.branches import TooManyBranches
from .. import corrections
from ..profiles import Profile
from ..types import MESSAGES, CallRequest, Decision, Reply, Request, ToolSchema
from .aliases import aliases_for, property_names, renamed_schema, renamed_value
from .gemini import for_gemini
from .portable import plain_object, portable

Dialect = Literal["openai", "anthropic", "gemini", "local", "words"]
"""Whose rules a schema keeps. "words" is the last resort: an open object, with the real schema in the description."""

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_GEMINI_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PROPERTY_NAMES = {
    "anthropic": re.compile(r"[A-Za-z0-9_.-]{1,64}"),
    "gemini": re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}"),
}


@dataclass(frozen=True)
class Renaming:
    """Changes the calls of one tool to another name, and their arguments to other keys."""

    name: str
    schema: JSONObject
    """The schema that the arguments follow before the change."""
    keys: Mapping[str, str]


Renamings = Mapping[str, Renaming]


@dataclass(frozen=True, kw_only=True)
class _Form:
    """A schema as it is sent."""

    parameters: JSONObject
    note: str = ""
    is_loosened: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    aliased: JSONObject = field(default_factory=dict)
    """The schema with its aliases. Unlike Gemini's form of it, this still says where each alias can occur."""


def dialect_of(profile: Profile, endpoint: str) -> Dialect:
    model = profile.model.lower()
    if profile.vendor == "gemini" or "gemini" in model:
        return "gemini"
    if endpoint == MESSAGES or "claude" in model:
        return "anthropic"
    return "local" if profile.vendor in ("ollama", "compatible") else "openai"


def fit_tools(request: Request, dialect: Dialect) -> tuple[Request, Renamings, list[Decision]]:
    """Return the request as it is sent, what it takes to read the reply's calls, and a record of the changes."""
    refused = set(corrections.values(request, "schema"))
    longest = min(map(int, corrections.values(request, "description")), default=None)
    names = aliases_for({t.name for t in request.tools}, _GEMINI_TOOL_NAME if dialect == "gemini" else _TOOL_NAME)
    tools: list[ToolSchema] = []
    changed, outward, inward = [], {}, {}
    for tool in request.tools:
        form = _form(dumps(tool.parameters), "words" if refused & {tool.name, corrections.EVERY_TOOL} else dialect)
        name = names.get(tool.name, tool.name)
        description = (tool.description + form.note)[:longest]
        tools.append(replace(tool, name=name, description=description, parameters=form.parameters))
        if form.aliases or name != tool.name:
            outward[tool.name] = Renaming(name, tool.parameters if form.aliases else {}, form.aliases)
            inward[name] = Renaming(tool.name, form.aliased, {alias: real for real, alias in form.aliases.items()})
        if form.is_loosened or name != tool.name:
            changed.append(tool.name)
    if outward:
        request = replace(
            request, messages=tuple(replace(m, calls=_renamed(m.calls, outward)) for m in request.messages)
        )
    request = replace(request, tools=tuple(tools), tool_choice=names.get(request.tool_choice, request.tool_choice))
    reason = f"Rewritten for the provider, and enforced here as defined: {shorten(', '.join(changed), 500)}."
    return request, inward, [Decision(action="translate", subject="tools", reason=reason)] if changed else []


def with_real_names(reply: Reply, renamings: Renamings) -> Reply:
    return replace(reply, calls=_renamed(reply.calls, renamings)) if renamings else reply


def _renamed(calls: tuple[CallRequest, ...], renamings: Renamings) -> tuple[CallRequest, ...]:
    def renamed(call: CallRequest) -> CallRequest:
        name = call.name if call.name in renamings else bare_name(call.name)
        if not (to := renamings.get(name)):
            return call
        # A namespace around the name stays, for the reading stage to remove and record.
        return replace(
            call, name=call.name.replace(name, to.name), arguments=renamed_value(call.arguments, to.schema, to.keys)
        )

    return tuple(map(renamed, calls))


@lru_cache(maxsize=2048)
def _form(text: str, dialect: Dialect) -> _Form:
    """The schema comes as JSON text, so that the result can be cached. Every step sends every tool."""
    if dialect == "words":
        note = f"\nIts arguments follow this JSON Schema: {text}"
        return _Form(parameters={"type": "object", "properties": {}}, note=note, is_loosened=True)
    schema = json.loads(text)
    try:
        fitted = plain_object(portable(schema, anchored_patterns=dialect == "local"))
        aliases = aliases_for(property_names(fitted), _PROPERTY_NAMES[dialect]) if dialect in _PROPERTY_NAMES else {}
        fitted = renamed_schema(fitted, aliases) if aliases else fitted
        # Every schema changes for Gemini, so that alone is not put on record.
        sent = for_gemini(fitted) if dialect == "gemini" else fitted
    except (AttributeError, KeyError, TypeError, RecursionError, TooManyBranches):
        # A schema that is passed in code is not checked, so it may be malformed.
        return _form(text, "words")
    return _Form(parameters=sent, is_loosened=fitted != schema, aliases=aliases, aliased=fitted)
