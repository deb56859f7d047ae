"""Finds the faults of a schema that would otherwise show only when a value is checked against it."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject
from . import patterns, validator
from .clock import tick
from .shapes import REFERENCES, SAME_VALUE, children, is_pointer, walk


def check(schema: Any) -> None:
    """Raise ConfigurationError for the first fault. Call it inside `clock.limited_to`."""
    if fault := _malformed(schema):
        raise ConfigurationError(f"not a valid JSON Schema: {fault}")
    if not isinstance(schema, dict):
        return
    well_formed = set(map(id, walk(schema)))
    # For each part, by its id: the parts that apply to the same value.
    same_value: dict[int, list[int]] = {}
    pending: list[tuple[JSONObject, Any]] = [
        (schema, Registry().resolver_with_root(DRAFT202012.create_resource(schema)))
    ]
    while pending:
        part, resolver = pending.pop()
        if id(part) in same_value:
            continue
        _check_patterns(part)
        inner = children(part)
        targets = [_follow(key, part[key], resolver, well_formed) for key in REFERENCES if key in part]
        same_value[id(part)] = [id(each) for key, each in inner if key in SAME_VALUE]
        same_value[id(part)] += [id(target.contents) for target in targets]
        pending += [(each, resolver.in_subresource(DRAFT202012.create_resource(each))) for _, each in inner]
        pending += [(target.contents, target.resolver) for target in targets if isinstance(target.contents, dict)]
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        raise ConfigurationError(
            'a "$ref" leads back to itself, so a check would never end. Put it under "properties" or "items"'
        ) from None


def _malformed(schema: Any) -> str:
    error = next(validator.errors(Draft202012Validator.META_SCHEMA, schema), None)
    if error is None:
        return ""
    if error.cause:
        return f"{shorten(repr(error.instance), 100)} is not a {error.validator_value!r}: {error.cause}"
    return shorten(error.message)


def _check_patterns(part: JSONObject) -> None:
    for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
        tick()
        try:
            patterns.compiled(pattern)
        except ValueError as error:
            raise ConfigurationError(f"the pattern {shorten(pattern, 100)!r} cannot be used: {error}") from None


def _follow(keyword: str, reference: str, resolver: Any, well_formed: set[int]) -> Any:
    """Return what the reference points to, which must be a schema inside this one."""
    named = f'"{keyword}": "{shorten(reference)}"'
    is_local = is_pointer(reference) or (keyword == "$dynamicRef" and reference.startswith("#"))
    try:
        target = resolver.lookup(reference) if is_local else None
    except (Unresolvable, ValueError, TypeError, AttributeError):  # A pointer into text or a number raises the others.
        target = None
    if target is None:
        raise ConfigurationError(f"{named} does not point to a part of this schema")
    if id(target.contents) not in well_formed:
        if fault := _malformed(target.contents):
            raise ConfigurationError(f"{named} points to something that is not a schema: {fault}")
        well_formed.update(map(id, walk(target.contents)))
    return target
