"""The shape of a tool that is declared without code."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, ValidationInfo, field_validator, model_validator

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject, jsonable
from ..schemas import Schema, check_schema, closed_object, problems
from ..tools.compatibility import Compatibility
from ..validation import Checked, Label, Name, Seconds, Text, is_pinned
from .connections import HttpUrl
from .kinds import TOOL_KINDS, DeclaredTool, marked_kinds, written_kinds
from .placeholders import path_placeholders

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_KEYWORDS = {"max_length": "maxLength", "min_length": "minLength", "max_items": "maxItems"}
DEFAULT_MAX_LENGTH = 256
MAX_PARAMETERS = 500
_Bound = Annotated[float, Field(ge=-(2**53), le=2**53)]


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
    minimum: _Bound | None = None
    maximum: _Bound | None = None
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
    def _default_fits(self, info: ValidationInfo) -> Self:
        if is_pinned(info):
            return self
        check_schema(self.json_schema)
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError(f'the minimum of "{self.name}" is above its maximum')
        for choice in self.enum or ():
            if found := problems({"type": self.type}, choice):
                raise ValueError(f'the enum of "{self.name}" is not valid: {found}')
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
    script: Text = ""
    python: Text = ""
    model: Label = ""
    fields: list[Label] = []
    filters: list[Label] = []
    owner_field: Label = ""
    remote_name: Label = ""
    remote_schema: Schema | None = None
    base_url: HttpUrl | None = None
    parameters: Annotated[list[Parameter], Field(max_length=MAX_PARAMETERS)] = []
    annotations: Annotations = Field(default_factory=Annotations)
    requires_approval: Annotated[Any, AfterValidator(jsonable)] = False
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
        kinds = marked_kinds(self)
        if len(kinds) != 1 or bool(self.method) != bool(self.path):
            *others, last = (cls.declared_with for cls in written_kinds())
            raise ValueError(f"give exactly one of {', '.join(others)} or {last}")
        [own] = kinds
        for cls in TOOL_KINDS.values():
            if cls is not own and (misplaced := [key for key in cls.exclusive_keys if getattr(self, key)]):
                raise ValueError(f'"{misplaced[0]}" has an effect only on a tool with {cls.declared_with}')
        names = [parameter.name for parameter in self.parameters]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'the parameter "{repeated[0]}" is declared twice')
        own.check_entry(self)
        return self

    def check_declared(self, used: list[str], wording: str) -> None:
        names = [parameter.name for parameter in self.parameters]
        if missing := [name for name in used if name not in names]:
            declared = ", ".join(names) or "none"
            raise ConfigurationError(
                f"{wording.format(missing[0])}, which is not declared. Declared parameters: {declared}."
            )

    @property
    def tool_class(self) -> type[DeclaredTool]:
        return marked_kinds(self)[0]

    @property
    def kind(self) -> str:
        return self.tool_class.kind

    @property
    def in_url(self) -> list[str]:
        """The arguments that go in the path or the query, and not in a body."""
        names = [parameter.name for parameter in self.parameters] if self.path else []
        if self.method not in ("POST", "PUT", "PATCH"):
            return names
        return [name for name in names if name != "body"] if "body" in names else path_placeholders(self.path)

    @property
    def input_schema(self) -> JSONObject:
        if self.remote_schema:
            return self.remote_schema
        in_path = path_placeholders(self.path) if self.path else []
        required = [p.name for p in self.parameters if p.required or (p.name in in_path and p.default is None)]
        properties = {parameter.name: parameter.json_schema for parameter in self.parameters}
        for name in self.in_url:
            if properties[name]["type"] == "string":
                properties[name].setdefault("maxLength", DEFAULT_MAX_LENGTH)
        return closed_object(properties, required)
