"""The shape of a tool that is declared without code."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, ValidationInfo, field_validator, model_validator

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject, jsonable
from ..schemas import Schema, check_schema, closed_object
from ..tools.compatibility import Compatibility
from ..validation import Checked, Label, Name, Seconds, Text, is_pinned
from .connections import Headers, HttpUrl
from .from_context import ContextParameter
from .kinds import TOOL_KINDS, DeclaredTool, marked_kinds, written_kinds
from .parameters import HTTP_KEYS, Parameter
from .placement import placed

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
DEFAULT_MAX_LENGTH = 256
MAX_PARAMETERS = 500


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
    headers: Headers | None = None
    parameters: Annotated[list[Parameter], Field(max_length=MAX_PARAMETERS)] = []
    definitions: JSONObject | None = None
    """Schemas that the parameters refer to, as "#/$defs/NAME"."""
    annotations: Annotations = Field(default_factory=Annotations)
    requires_approval: Annotated[Any, AfterValidator(jsonable)] = False
    approval_timeout: Seconds | None = None
    on_unknown: Literal["ask", "tell_model"] = "ask"
    timeout: Seconds | None = None
    compatible_with: JSONObject = {}
    status_line: Label = ""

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
    def _is_complete(self, info: ValidationInfo) -> Self:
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
        for parameter in () if self.path else self.parameters:
            if misplaced := [key for name, key in HTTP_KEYS.items() if getattr(parameter, name) is not None]:
                raise ValueError(f'"{misplaced[0]}" has an effect only on a tool with "method" and "path"')
        self._check_context_parameters()
        own.check_entry(self)
        if not is_pinned(info):
            self._check_schemas()
        return self

    def _check_context_parameters(self) -> None:
        for name in (parameter.name for parameter in self.parameters if parameter.from_context):
            if isinstance(self.requires_approval, dict) and name in self.requires_approval:
                raise ValueError(f'requires_approval sees only what the model gives, and "{name}" has from_context')
            if self.remote_schema or self.remote_name:
                raise ValueError("from_context cannot be used on an MCP tool, whose server chooses its arguments")

    def _check_schemas(self) -> None:
        with_schema = [parameter for parameter in self.parameters if parameter.value_schema is not None]
        if with_schema or self.definitions:
            check_schema(self.input_schema)
        for parameter in with_schema:
            if parameter.from_context or parameter.default is not None or parameter.maximum is not None:
                parameter.check_values(self._shared_schemas)

    @property
    def _shared_schemas(self) -> JSONObject:
        return {"$defs": self.definitions} if self.definitions else {}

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
    def placed_parameters(self) -> list[Parameter]:
        """The parameters. Those of an HTTP tool each have their place in the request filled in."""
        return placed(self.method, self.path, self.parameters) if self.path else self.parameters

    @property
    def context_parameters(self) -> list[ContextParameter]:
        return [
            ContextParameter(
                tool=self.name,
                name=each.name,
                key=each.from_context,
                schema={**each.json_schema, **self._shared_schemas},
                # A request that lost its filter could reach every tenant's data.
                may_be_empty=not self.path,
            )
            for each in self.parameters
            if each.from_context
        ]

    @property
    def in_url(self) -> list[str]:
        """The arguments that go in the path or the query."""
        return [parameter.name for parameter in self.placed_parameters if parameter.place in ("path", "query")]

    @property
    def input_schema(self) -> JSONObject:
        if self.remote_schema:
            return self.remote_schema
        parameters = [parameter for parameter in self.placed_parameters if not parameter.from_context]
        required = [p.name for p in parameters if p.required or (p.place == "path" and p.default is None)]
        properties = {parameter.name: parameter.json_schema for parameter in parameters}
        for parameter in parameters:
            if parameter.place in ("path", "query") and parameter.json_type == "string":
                properties[parameter.name].setdefault("maxLength", DEFAULT_MAX_LENGTH)
        return {**closed_object(properties, required), **self._shared_schemas}
