"""The shape of a tool that is declared without code."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject
from ..schemas import check_schema, closed_object, problems
from ..validation import Checked, Label, Name, Seconds, Text
from .compatibility import Compatibility
from .connections import HttpUrl
from .placeholders import path_placeholders, sql_placeholders
from .tool import check_condition

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_KEYWORDS = {"max_length": "maxLength", "min_length": "minLength", "max_items": "maxItems"}


class Items(Checked):
    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    max_length: int | None = None
    pattern: Annotated[str, Field(min_length=1)] | None = None

    @property
    def json_schema(self) -> JSONObject:
        given = self.model_dump(exclude_none=True, exclude={"name", "required", "allow_slash", "items"})
        return {_KEYWORDS.get(key, key): value for key, value in given.items()}


class Parameter(Items):
    name: Annotated[Label, Field(min_length=1)]
    required: StrictBool = False
    description: Text | None = None
    default: Any = None
    enum: list[Any] | None = None
    minimum: float | None = None
    maximum: float | None = None
    min_length: int | None = None
    max_items: int | None = None
    format: str | None = None
    items: Items | None = None
    allow_slash: bool = False

    @property
    def json_schema(self) -> JSONObject:
        # OpenAI refuses an array whose items are not described.
        items = {"items": self.items.json_schema if self.items else {}} if self.type == "array" else {}
        return {**super().json_schema, **items}

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        check_schema(self.json_schema)
        if self.default is not None and (found := problems(self.json_schema, self.default)):
            raise ValueError(f'the default of "{self.name}" is not valid: {found}')
        return self


class Annotations(Checked):
    read_only_hint: StrictBool | None = None
    idempotent_hint: StrictBool | None = None
    destructive_hint: StrictBool | None = None
    open_world_hint: StrictBool | None = None
    cost_hint: str | None = None


class ToolEntry(Checked):
    """One `[[tools]]` entry."""

    name: Name
    description: Text = ""
    sql: Text = ""
    method: Text = ""
    path: Text = ""
    base_url: HttpUrl | None = None
    parameters: list[Parameter] = []
    annotations: Annotations = Field(default_factory=Annotations)
    requires_approval: Any = False
    approval_timeout: Seconds | None = None
    on_unknown: Literal["ask", "tell_model"] = "ask"
    timeout: Seconds | None = None
    compatible_with: JSONObject = {}

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        if method and method.upper() not in METHODS:
            raise ValueError(f"must be one of {', '.join(METHODS)}")
        return method.upper()

    @field_validator("compatible_with")
    @classmethod
    def _known_compatibility(cls, data: JSONObject) -> JSONObject:
        return Compatibility.from_dict(data).to_dict()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.sql.strip()) == bool(self.method or self.path) or bool(self.method) != bool(self.path):
            raise ValueError('give either "sql", or both "method" and "path"')
        names = [parameter.name for parameter in self.parameters]
        for name in {name for name in names if names.count(name) > 1}:
            raise ValueError(f'the parameter "{name}" is declared twice')
        used = sql_placeholders(self.sql) if self.sql else path_placeholders(self.path)
        for name in (name for name in used if name not in names):
            shown = f"the SQL uses :{name}" if self.sql else f"the path uses {{{name}}}"
            raise ConfigurationError(
                f"{shown}, which is not declared. Declared parameters: {', '.join(names) or 'none'}."
            )
        check_condition(self.requires_approval, self.input_schema)
        return self

    @property
    def kind(self) -> Literal["sql", "http"]:
        return "sql" if self.sql else "http"

    @property
    def read_only(self) -> bool:
        stated = self.annotations.read_only_hint
        return self.kind == "sql" or self.method in ("GET", "HEAD") if stated is None else stated

    @property
    def input_schema(self) -> JSONObject:
        in_path = path_placeholders(self.path) if self.path else []
        required = [p.name for p in self.parameters if p.required or (p.name in in_path and p.default is None)]
        return closed_object({parameter.name: parameter.json_schema for parameter in self.parameters}, required)
