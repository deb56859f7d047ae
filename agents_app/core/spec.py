"""The spec: an agent as JSON. Rows, files and Python classes all become a spec, which a run pins by its digest."""

import hashlib
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from .audience import Audience, check_needs_no_inputs, read_audience
from .backend import BackendReference, Fallbacks
from .budget import Budget
from .declared.connections import AnyConnection, Database, MCPServer, Service
from .declared.entry import ToolEntry
from .errors import ConfigurationError
from .jsonvalues import JSONObject, dumps, jsonable
from .llm.options import Options
from .priority import NORMAL, Priority
from .sandbox.choice import check_kind
from .sandbox.protocol import SandboxName
from .schemas import Schema
from .tools.builtin import FINAL_ANSWER, READ_RESULT
from .validation import Checked, Label, Name, Seconds, Text


class AgentSettings(Checked):
    """The settings that a file's entry, a row and a Python class share, under the same names."""

    name: Name
    description: Text = ""
    instructions: Text = ""
    provider: Label = ""
    model: Label = ""
    options: Options = {}
    fallbacks: Fallbacks = []
    default_backend: BackendReference = None
    sandbox: SandboxName = "monty"
    guards: list[Name] = []
    input_schema: Schema | None = None
    output_schema: Schema | None = None
    max_steps: Annotated[int, Field(ge=1, le=10_000, strict=True)] = 20
    max_corrections: Annotated[int, Field(ge=0, le=100, strict=True)] = 2
    max_repeats: Annotated[int, Field(ge=3, le=10_000, strict=True)] = 5
    planning_interval: Annotated[int, Field(ge=1, le=10_000, strict=True)] | None = None
    priority: Priority = NORMAL
    chat: Annotated[Audience, BeforeValidator(read_audience)] = ""
    budget: Budget | None = None
    delegation_budget: Budget | None = None

    @field_validator("guards")
    @classmethod
    def _are_distinct(cls, names: list[str]) -> list[str]:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f'two guards are named "{repeated[0]}". Remove one, or give it a name of its own')
        return names

    @field_validator("input_schema")
    @classmethod
    def _is_an_object(cls, schema: JSONObject | None) -> JSONObject | None:
        if schema is not None and schema.get("type") != "object":
            raise ValueError('inputs are named, so this schema needs "type": "object"')
        return schema

    @field_validator("chat")
    @classmethod
    def _can_be_chatted_with(cls, audience: Audience, info: ValidationInfo) -> Audience:
        if audience:
            check_needs_no_inputs(info.data.get("input_schema"))
        return audience


class DelegationSettings(Checked):
    tool_name: Name | Literal[""] = ""
    description: Text = ""
    inputs: Annotated[JSONObject, AfterValidator(jsonable)] = {}
    budget: Budget | None = None
    requires_approval: Any = False
    approval_timeout: Seconds | None = None


class DelegationSpec(DelegationSettings):
    agent: Name
    """The sub-agent's name. A digest cannot be used, since delegations may form a cycle. The run's pins hold it."""
    backend: JSONObject = {}
    backend_name: str = ""
    input_schema: JSONObject | None = None


class ToolSpec(Checked):
    """A tool in a spec: the name and module of a Python tool, or the entry and connection of a declared one."""

    name: Name
    module: str = ""
    declared: ToolEntry | None = None
    database: Database | None = None
    service: Service | None = None
    mcp: MCPServer | None = None

    @classmethod
    def of(cls, entry: ToolEntry, connection: AnyConnection | None) -> "ToolSpec":
        """Build the spec of a declared tool, and check that the connection suits it."""
        wanted = entry.tool_class.connection_type
        if not isinstance(connection, wanted or type(None)):
            raise ConfigurationError(f"it needs {wanted.noun if wanted else 'no'} connection.")
        entry.tool_class.check_connection(entry, connection)
        held: dict[str, Any] = {connection.spec_key: connection} if connection else {}
        # Skip validation. Both are valid already, and a second pass would reject literal secrets that were allowed.
        return cls.model_construct(name=entry.name, declared=entry, **held)

    @property
    def connection(self) -> AnyConnection | None:
        return self.database or self.service or self.mcp


class AgentSpec(AgentSettings):
    kind: Literal["tool_calling", "code", "python"] = "tool_calling"
    module: str = ""
    own_model: bool = False
    """Whether the Python class holds a Model object, which must be read from the class since JSON cannot hold it."""
    has_on_finish: bool = False
    """Whether the Python class has `on_finish`. The process that ends a run need not have the class."""
    prompts: dict[str, str] = {}
    """The built-in prompts that templates replace."""
    tools: list[ToolSpec] = []
    delegations: list[DelegationSpec] = []

    @model_validator(mode="after")
    def _sandbox_suits_kind(self) -> Self:
        check_kind(self.sandbox, self.kind)
        return self

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [
            FINAL_ANSWER,
            READ_RESULT,
            *(tool.name for tool in self.tools),
            *(d.tool_name for d in self.delegations),
        ]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'two tools or delegations are named "{repeated[0]}". Rename one, or give it a tool_name')
        return self

    def to_dict(self) -> JSONObject:
        """Leave out the keys that are read only when a run starts. An older worker would refuse them."""
        unpinned = ("priority", "chat", "default_backend")
        return {key: value for key, value in super().to_dict().items() if key not in unpinned}

    @property
    def digest(self) -> str:
        return hashlib.sha256(dumps(self.to_dict()).encode()).hexdigest()
