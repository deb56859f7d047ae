"""A sub-agent, offered to its parent as a tool."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .backend import Backend
from .budget import Budget
from .errors import ConfigurationError, ToolError
from .jsonvalues import JSONObject, jsonable
from .schemas import closed_object, definitions_of, problems
from .tools.tool import Condition, Tool
from .validation import check_name

if TYPE_CHECKING:
    from .agents import MultiStepAgent

TASK_SCHEMA = closed_object(
    {"task": {"type": "string", "description": "The task, with everything needed to do it."}}, ["task"]
)


class Delegation(Tool, register=False):
    """A sub-agent offered as a tool. The runtime performs each call as a child run."""

    needs_run = True

    def __init__(
        self,
        agent: "type[MultiStepAgent] | str",
        *,
        tool_name: str | None = None,
        description: str = "",
        backend: Backend | Mapping[str, Any] | str | None = None,
        inputs: Mapping[str, Any] | None = None,
        budget: Budget | Mapping[str, Any] | None = None,
        requires_approval: Condition = False,
        approval_timeout: float | None = None,
    ) -> None:
        if not isinstance(agent, str) and not (isinstance(agent, type) and hasattr(agent, "delegations")):
            raise ConfigurationError(f"Delegate to an agent class or an agent's name, not {agent!r}.")
        self.agent = agent
        self.agent_name = check_name(agent if isinstance(agent, str) else agent.name)
        self.name = check_name(tool_name or self.agent_name)
        self.description = description
        self.backend = Backend.build(backend)
        self.backend_name = ""
        self.fixed_inputs: JSONObject = jsonable(inputs or {})
        self.budget = None if budget is None else Budget.parse(budget, f'Delegation "{self.name}": budget')
        self.requires_approval = requires_approval
        self.approval_timeout = approval_timeout
        self.accept(None if isinstance(agent, str) else agent.input_schema)

    def accept(self, agent_schema: JSONObject | None) -> None:
        """Derive this tool's schema from the sub-agent's input schema.

        The fixed inputs are left out, so the model can neither see nor set them.
        """
        self.agent_schema = agent_schema
        schema = agent_schema or TASK_SCHEMA
        properties = {name: s for name, s in schema.get("properties", {}).items() if name not in self.fixed_inputs}
        required = [name for name in schema.get("required", []) if name not in self.fixed_inputs]
        self.input_schema = {**closed_object(properties, required), **definitions_of(schema)}

    def check(self) -> None:
        super().check()
        if self.agent_schema and (found := problems({**self.agent_schema, "required": []}, self.fixed_inputs)):
            raise ConfigurationError(
                f'Delegation "{self.name}": its fixed inputs do not fit "{self.agent_name}": {found}.'
            )

    def validate(self, arguments: Any) -> JSONObject:
        values = super().validate(arguments)
        # Checked here and not by a schema pattern, because llama.cpp rejects unanchored patterns.
        if self.agent_schema is None and not values.get("task", "fixed").strip():
            raise ToolError(f'Invalid arguments for "{self.name}": the task is empty.', code="invalid_arguments")
        if self.agent_schema and (found := problems(self.agent_schema, {**values, **self.fixed_inputs})):
            raise ToolError(f'Invalid arguments for "{self.name}": {found}.', code="invalid_arguments")
        return values

    def brief(self, arguments: JSONObject) -> tuple[str, JSONObject]:
        """Return the task and the inputs for the child run."""
        inputs = {**self.validate(arguments), **self.fixed_inputs}
        if self.agent_schema is None:
            return str(inputs.pop("task")), inputs
        return "", inputs

    def execute(self, **arguments: Any) -> Any:
        raise ToolError("A delegation works only inside a run.")


delegate_to = Delegation
