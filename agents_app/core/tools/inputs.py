"""A tool's declared inputs as JSON Schema."""

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigurationError, suggest
from ..jsonvalues import JSONObject
from ..schemas import closed_object

TYPES = ("string", "boolean", "integer", "number", "image", "audio", "array", "object", "any", "null")


def input_schema(inputs: Mapping[str, Any]) -> JSONObject:
    properties, required = {}, []
    for name, declared in inputs.items():
        if not isinstance(declared, str | Mapping):
            raise ConfigurationError(f'the input "{name}" must be the name of a type or a dict, not {declared!r}.')
        schema = {"type": declared} if isinstance(declared, str) else dict(declared)
        nullable = bool(schema.pop("nullable", False))
        # A boolean "required" is our flag. A list is JSON Schema's own keyword, and stays in the schema.
        stated = schema.pop("required") if isinstance(schema.get("required"), bool) else None
        if not (nullable or "default" in schema) if stated is None else stated:
            required.append(name)
        properties[name] = _typed(name, schema, nullable)
    return closed_object(properties, required)


def check_type(name: Any, what: str) -> None:
    if name not in TYPES:
        raise ConfigurationError(f'{what} has the unknown type "{name}". {suggest(name, TYPES)}')


def _typed(name: str, schema: JSONObject, nullable: bool) -> JSONObject:
    declared = schema.pop("type", "any")
    kinds = [*(declared if isinstance(declared, list) else [declared]), *(["null"] if nullable else [])]
    for kind in kinds:
        check_type(kind, f'the input "{name}"')
        if kind in ("image", "audio"):
            schema["contentMediaType"] = f"{kind}/*"
            schema["description"] = f"{schema.get('description', '')} The {kind}, as a URL or a data URL.".strip()
    if "array" in kinds:
        schema.setdefault("items", {})  # OpenAI rejects an array schema that has no "items".
    plain = list(dict.fromkeys("string" if kind in ("image", "audio") else kind for kind in kinds))
    return schema if "any" in kinds else {"type": plain[0] if len(plain) == 1 else plain, **schema}
