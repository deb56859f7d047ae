"""Tools as Python functions: their names in the sandbox, and their signatures in the prompt."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from ..errors import ConfigurationError, ToolError
from ..jsonvalues import JSONObject, dumps
from ..tools.tool import Tool

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}
_TAKEN = ("parallel", "ToolResult", "ToolError", "_host", "_call", "_call_one", "_functions", "inputs")


def identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name)
    return f"_{plain}" if plain[0].isdigit() else f"{plain}_" if keyword.iskeyword(plain) or plain in _TAKEN else plain


def functions(tools: Iterable[Tool]) -> dict[str, str]:
    """Map each tool's name in code to its real name."""
    found: dict[str, str] = {}
    for tool in tools:
        if found.setdefault(identifier(tool.name), tool.name) != tool.name:
            raise ConfigurationError(
                f'The tools "{tool.name}" and "{found[identifier(tool.name)]}" have one name in code.'
            )
    return found


def signature(tool: Tool) -> str:
    schema = tool.input_schema
    parameters, notes = [], []
    for name in _ordered(schema):
        each = schema["properties"][name] if isinstance(schema["properties"][name], dict) else {}
        default = "" if name in schema["required"] else f" = {each.get('default')!r}"
        parameters.append(f"{identifier(name)}: {_hint(each)}{default}")
        rules = {
            key: value for key, value in each.items() if key not in ("type", "description", "default", "enum") and value
        }
        if note := " ".join(filter(None, [each.get("description"), dumps(rules) if rules else ""])):
            notes.append(f"{identifier(name)}: {note}")
    shared = [f"$defs: {dumps(schema['$defs'])}"] if "$defs" in schema else []
    doc = "\n    ".join([tool.description, *notes, *shared])
    return (
        f'def {identifier(tool.name)}({", ".join(parameters)}) -> {_hint({"type": tool.output_type})}:\n    """{doc}"""'
    )


def bind(tool: Tool, positional: list[Any], named: JSONObject) -> JSONObject:
    """Map a call's arguments to the tool's parameter names.

    An optional argument that is None is left out, because the signature shows None as its default.
    """
    schema = tool.input_schema
    names = _ordered(schema)
    real = {identifier(name): name for name in names}
    arguments = {real.get(name, name): value for name, value in named.items()}
    if len(positional) > len(names) or arguments.keys() & set(names[: len(positional)]):
        raise ToolError(
            f'"{tool.name}" takes each of these once: {", ".join(names) or "nothing"}.', code="invalid_arguments"
        )
    arguments = {**dict(zip(names, positional, strict=False)), **arguments}
    return {
        name: v for name, v in arguments.items() if v is not None or name in schema["required"] or name not in names
    }


def _ordered(schema: JSONObject) -> list[str]:
    return sorted(schema["properties"], key=lambda name: name not in schema["required"])


def _hint(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    kind = schema.get("type")
    if options := schema.get("anyOf") or ([{"type": each} for each in kind] if isinstance(kind, list) else None):
        return " | ".join(map(_hint, options))
    if kind == "array" and schema.get("items"):
        return f"list[{_hint(schema['items'])}]"
    return "None" if kind == "null" else _TYPES.get(str(kind), "Any")
