"""Tools as Python functions: their names in the sandbox, and their signatures in the prompt."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from ..errors import ToolError
from ..jsonvalues import JSONObject, dumps
from ..schemas import definitions_of, takes_other_keys
from ..schemas.branches import Branches, kinds_of
from ..tools.tool import Tool

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}
_TAKEN = ("parallel", "ToolResult", "ToolError", "_host", "_call", "_call_one", "_functions", "inputs")
_ABOUT_ALL = (
    *("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
    *("additionalProperties", "patternProperties", "minProperties", "maxProperties"),
)


def identifier(name: str) -> str:
    plain = re.sub(r"\W", "_", name) or "_"
    return f"_{plain}" if plain[0].isdigit() else f"{plain}_" if keyword.iskeyword(plain) or plain in _TAKEN else plain


def functions(tools: Iterable[Tool]) -> dict[str, str]:
    """Map each tool's name in code to its real name."""
    return _in_code([tool.name for tool in tools])


def _in_code(names: list[str]) -> dict[str, str]:
    """Give each name an identifier of its own. A name that is one already keeps it."""
    found: dict[str, str] = {}
    for name in names:
        in_code = identifier(name)
        while in_code in found or (in_code != name and in_code in names):
            in_code += "_"
        found[in_code] = name
    return found


def signature(tool: Tool, function: str) -> str:
    schema = tool.input_schema
    parameters, notes = [], []
    for in_code, name in _parameters(schema).items():
        each = _property(schema, name)
        default = "..." if each.get("default") is None and _sends_none(tool, name) else repr(each.get("default"))
        parameters.append(f"{in_code}: {_hint(each)}" + ("" if name in schema["required"] else f" = {default}"))
        rules = {
            key: value for key, value in each.items() if key not in ("type", "description", "default", "enum") and value
        }
        if note := " ".join(filter(None, [each.get("description"), dumps(rules) if rules else ""])):
            notes.append(f"{in_code}: {note}")
    if takes_other_keys(schema):
        parameters.append("**others")
    if together := {key: schema[key] for key in _ABOUT_ALL if schema.get(key)}:
        notes.append(f"The arguments together: {dumps(together)}")
    shared = [f"{key}: {dumps(value)}" for key, value in definitions_of(schema).items()]
    doc = "\n    ".join([tool.description, *notes, *shared])
    return f'def {function}({", ".join(parameters)}) -> {_hint({"type": tool.output_type})}:\n    """{doc}"""'


def bind(tool: Tool, positional: list[Any], named: JSONObject) -> JSONObject:
    """Map a call's arguments to the tool's parameter names.

    An optional argument that is None is left out, because the signature shows None as its default.
    """
    schema = tool.input_schema
    real = _parameters(schema)
    names = list(real.values())
    arguments = {real.get(name, name): value for name, value in named.items()}
    if len(positional) > len(names) or arguments.keys() & set(names[: len(positional)]):
        raise ToolError(
            f'"{tool.name}" takes each of these once: {", ".join(names) or "nothing"}.', code="invalid_arguments"
        )
    arguments = {**dict(zip(names, positional, strict=False)), **arguments}
    return {
        name: value
        for name, value in arguments.items()
        if value is not None or name in schema["required"] or name not in names or _sends_none(tool, name)
    }


def _sends_none(tool: Tool, name: str) -> bool:
    """Whether None differs from leaving the argument out. Another program may take null to mean "clear this field"."""
    each = _property(tool.input_schema, name)
    if tool.has_closed_schema or each.get("default", ...) is None:
        return False
    return any("null" in kinds_of(branch) for branch in Branches(tool.input_schema).of(each))


def _parameters(schema: JSONObject) -> dict[str, str]:
    """Map each argument's name in code to its real name, with the required ones first."""
    return _in_code(sorted(schema["properties"], key=lambda name: name not in schema["required"]))


def _property(schema: JSONObject, name: str) -> JSONObject:
    each = schema["properties"][name]
    return each if isinstance(each, dict) else {}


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
