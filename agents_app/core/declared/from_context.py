"""The parameters of a declared tool that the run's context fills, and that a model never sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import ToolError, shorten
from ..jsonvalues import JSONObject, dumps, jsonable
from ..schemas import fits


@dataclass(frozen=True, kw_only=True)
class ContextParameter:
    tool: str
    name: str
    key: str
    schema: JSONObject
    may_be_empty: bool = True
    """Whether an empty list or object will do."""

    def value_in(self, context: Mapping[str, Any]) -> Any:
        """Return the value, or raise ToolError. The error leaves the value out, because models and customers see it."""
        value = jsonable(context.get(self.key))
        if type(value) is int and self.schema.get("type") == "string":  # The default type, and an id is often a number.
            value = str(value)
        takes = f'The tool "{self.tool}" takes "{self.name}" from the run\'s context'
        if value in (None, "") or (value in ([], {}) and not self.may_be_empty):
            advice = f'Only the server can give that, as in runs.start(..., context={{"{self.key}": ...}}).'
            raise ToolError(f'{takes}, which has no value for "{self.key}". {advice}', code="missing_context")
        if not fits(self.schema, value):
            rules = shorten(dumps({key: rule for key, rule in self.schema.items() if key != "description"}))
            found = f'whose "{self.key}" is of type {type(value).__name__} and does not fit {rules}'
            raise ToolError(f"{takes}, {found}. Change the value or the parameter.", code="invalid_context")
        return int(value) if self.schema.get("type") == "integer" else value
