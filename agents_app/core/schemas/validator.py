"""jsonschema's validator, with a clock, and without the keywords that can take unbounded time or memory."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema_specifications import REGISTRY

from ..jsonvalues import JSONObject
from . import patterns
from .clock import Unfinished, tick
from .shapes import REFERENCES

Errors = Iterator[ValidationError]
_STOCK: Any = Draft202012Validator.VALIDATORS
# The default registry fetches "$ref" URLs. This one holds only the meta-schemas, and fetches nothing. With an empty
# one, jsonschema would add those at every check.
_NOTHING_REMOTE: Any = REGISTRY
FORMATS = FormatChecker(())
FORMATS.checkers.update(Draft202012Validator.FORMAT_CHECKER.checkers)


def errors(schema: Any, value: Any) -> Errors:
    """Yield what is wrong with the value. Call it inside `clock.limited_to`."""
    yield from _Validator(schema, registry=_NOTHING_REMOTE, format_checker=FORMATS).iter_errors(value)


@FORMATS.checks("regex", raises=ValueError)
def _is_pattern(value: object) -> bool:
    if isinstance(value, str):
        patterns.parse(value)
    return True


def _fits(validator: Any, value: Any, schema: Any) -> bool:
    tick()
    return next(validator.descend(value, schema), None) is None


def _pattern(validator: Any, pattern: str, value: Any, schema: JSONObject) -> Errors:
    if isinstance(value, str) and not patterns.matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, by_pattern: JSONObject, value: Any, schema: JSONObject) -> Errors:
    if isinstance(value, dict):
        for pattern, inner in by_pattern.items():
            for key in value:
                if patterns.matches(pattern, key):
                    yield from validator.descend(value[key], inner, path=key)


def _declared_keys(value: JSONObject, schema: JSONObject) -> set[str]:
    named, by_pattern = schema.get("properties", ()), schema.get("patternProperties", ())
    return {key for key in value if key in named or any(patterns.matches(pattern, key) for pattern in by_pattern)}


def _additional_properties(validator: Any, rest: Any, value: Any, schema: JSONObject) -> Errors:
    if isinstance(value, dict):
        yield from _STOCK["additionalProperties"](validator, rest, value, {"properties": _declared_keys(value, schema)})


def _unevaluated_properties(validator: Any, rest: Any, value: Any, schema: JSONObject) -> Errors:
    if not isinstance(value, dict):
        return
    evaluated: set[str] = set()
    for each in _applied(validator, value):
        if "additionalProperties" in each.schema or (each is not validator and "unevaluatedProperties" in each.schema):
            return
        evaluated |= _declared_keys(value, each.schema)
    yield from _STOCK["additionalProperties"](validator, rest, value, {"properties": evaluated})


def _unevaluated_items(validator: Any, rest: Any, value: Any, schema: JSONObject) -> Errors:
    if not isinstance(value, list):
        return
    evaluated: set[int] = set()
    for each in _applied(validator, value):
        if "items" in each.schema or (each is not validator and "unevaluatedItems" in each.schema):
            return
        evaluated.update(range(len(each.schema.get("prefixItems", ()))))
        if "contains" in each.schema:
            evaluated.update(at for at, item in enumerate(value) if _fits(each, item, each.schema["contains"]))
    for at, item in enumerate(value):
        if at not in evaluated and not _fits(validator, item, rest):
            yield ValidationError(f"Unevaluated items are not allowed (item {at} was unexpected)")


def _applied(validator: Any, value: Any) -> Iterator[Any]:
    """Yield this validator, and one for each schema inside its own that also describes the whole value."""
    schema = validator.schema
    if not isinstance(schema, dict):
        return
    yield validator
    for keyword in REFERENCES:
        if keyword in schema:
            target = validator._resolver.lookup(schema[keyword])
            yield from _applied(validator.evolve(schema=target.contents, _resolver=target.resolver), value)
    options = [each for keyword in ("allOf", "anyOf", "oneOf") for each in schema.get(keyword, ())]
    inner = [each for each in options if _fits(validator, value, each)]
    if "if" in schema:
        inner += [schema["if"], schema.get("then")] if _fits(validator, value, schema["if"]) else [schema.get("else")]
    if isinstance(value, dict):
        inner += [each for key, each in schema.get("dependentSchemas", {}).items() if key in value]
    for each in inner:
        if isinstance(each, dict):
            yield from _applied(validator.evolve(schema=each), value)


# The stock anyOf and oneOf keep every error of every option, each with a copy of the value.
def _any_of(validator: Any, options: list[Any], value: Any, schema: JSONObject) -> Errors:
    if not any(_fits(validator, value, each) for each in options):
        yield ValidationError(f"{value!r} is not valid under any of the given schemas")


def _one_of(validator: Any, options: list[Any], value: Any, schema: JSONObject) -> Errors:
    fitting = [each for each in options if _fits(validator, value, each)]
    if not fitting:
        yield ValidationError(f"{value!r} is not valid under any of the given schemas")
    elif len(fitting) > 1:
        yield ValidationError(f"{value!r} is valid under each of {', '.join(map(repr, fitting))}")


def _unique_items(validator: Any, unique: bool, value: Any, schema: JSONObject) -> Errors:
    if unique and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _canonical(value: Any) -> str:
    """Return text that is equal for equal JSON values. Unlike numbers, text cannot be chosen to collide in a set."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key!r}:{_canonical(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _multiple_of(validator: Any, factor: Any, value: Any, schema: JSONObject) -> Errors:
    try:
        yield from _STOCK["multipleOf"](validator, factor, value, schema)
    except ArithmeticError:
        raise Unfinished("a number is too large for multipleOf. Use one below 1e308") from None


def _unless_too_large(keyword: Any) -> Any:
    """Skip the parts of a value that has too many, which fails anyway. Checking them all could take seconds."""

    def check(validator: Any, argument: Any, value: Any, schema: JSONObject) -> Errors:
        limit = schema.get("maxItems" if isinstance(value, list) else "maxProperties")
        if not (isinstance(value, list | dict) and limit is not None and len(value) > limit):
            yield from keyword(validator, argument, value, schema)

    return check


def _evolve(validator: Any, *, schema: Any, _resolver: Any = None) -> Any:
    """Return the validator of an inner schema. The stock method returns a stock validator if that has a `$schema`."""
    tick()
    resolver = _resolver or validator._resolver
    return _Validator(schema, registry=_NOTHING_REMOTE, format_checker=FORMATS, _resolver=resolver)


_FOR_EACH_PART = {
    "additionalProperties": _additional_properties,
    "patternProperties": _pattern_properties,
    "unevaluatedItems": _unevaluated_items,
    "unevaluatedProperties": _unevaluated_properties,
    "uniqueItems": _unique_items,
    **{name: _STOCK[name] for name in ("contains", "items", "propertyNames")},
}
_Validator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "anyOf": _any_of,
        "multipleOf": _multiple_of,
        "oneOf": _one_of,
        "pattern": _pattern,
        **{name: _unless_too_large(keyword) for name, keyword in _FOR_EACH_PART.items()},
    },
)
_Validator.evolve = _evolve
