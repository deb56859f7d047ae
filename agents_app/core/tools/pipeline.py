"""Tools chained into one."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, Unpack

from ..errors import ConfigurationError, ToolError, UnknownName
from ..jsonvalues import JSONObject
from .capture import capture
from .compatibility import Compatibility
from .context import changed, implied
from .function import FunctionTool, define_tool
from .lazy import LazyToolResult
from .result import ToolResult, as_tool_error
from .tool import TOOLS, Settings, Tool, ToolContext, as_tool

Arguments = Callable[[Any], Mapping[str, Any]]


@dataclass(frozen=True)
class StepResult:
    name: str
    result: Any
    """A ToolResult, or a LazyToolResult that has not been read."""
    seconds: float


@dataclass(frozen=True)
class PipelineResult:
    steps: tuple[StepResult, ...]
    """The steps that ran. If one failed, it is the last."""
    error: ToolError | None = None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def failed_step(self) -> str | None:
        return self.steps[-1].name if self.error else None

    @property
    def output(self) -> Any:
        return ToolResult(error=self.error) if self.error else self.steps[-1].result

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


@dataclass(frozen=True)
class _Step:
    name: str
    perform: Callable[[Any, ToolContext], Any]
    tool: Tool | None = None


@dataclass(frozen=True)
class ToolPipeline:
    """A chain of tool calls. Each method returns a longer pipeline, and leaves this one unchanged."""

    name: str = "pipeline"
    description: str = ""
    _steps: tuple[_Step, ...] = ()

    def __add__(self, other: "ToolPipeline") -> Self:
        """Run the other pipeline's steps after these. The name and the description are this one's."""
        if not isinstance(other, ToolPipeline):
            return NotImplemented
        return replace(self, _steps=(*self._steps, *other._steps))

    def step(self, tool: Tool | type[Tool] | str, arguments: Arguments | None = None, /, **static: Any) -> Self:
        """Call a tool with static arguments, and with those that `arguments` computes from the previous result.

        `name` or `label` names the step, unless the tool takes an argument that is called so.
        """
        if isinstance(tool, str) and tool not in TOOLS:
            raise UnknownName("tool", tool, TOOLS.names())
        instance = as_tool(TOOLS.get(tool) if isinstance(tool, str) else tool)
        if isinstance(instance, FunctionTool):
            instance.check_bound()
        label = instance.name
        for key in ("name", "label"):
            if key in static and not _takes(instance, key):
                label = static.pop(key)
        if instance.requires_approval is not False or instance.needs_run:
            raise ConfigurationError(
                f'Pipeline "{self.name}": "{instance.name}" can wait for a person or an agent, which a step cannot. '
                "Give it to the agent directly."
            )

        def perform(previous: Any, context: ToolContext) -> Any:
            value = instance.run({**static, **(arguments(previous) if arguments else {})}, context)
            # Read a generator now if it has side effects, because no later step is sure to read it.
            return list(value) if isinstance(value, Iterator | LazyToolResult) and not instance.read_only else value

        return replace(self, _steps=(*self._steps, _Step(label, perform, instance)))

    def transform(self, change: Callable[[Any], Any], name: str = "transform") -> Self:
        """Reshape the previous result. `change` must have no side effects."""
        return replace(self, _steps=(*self._steps, _Step(name, lambda previous, context: change(previous))))

    def run(self, value: Any = None, *, context: ToolContext | None = None) -> PipelineResult:
        """Run the steps. The first step gets `value` as its previous result."""
        if not self._steps:
            raise ConfigurationError(f'Pipeline "{self.name}" has no steps.')
        context = context or implied(self._timeout)
        previous: Any = ToolResult(value)
        done: list[StepResult] = []
        for number, step in enumerate(self._steps, 1):
            # Give each step its own key, or a service would treat the second request as a repeat of the first.
            own = changed(context, idempotency_key=f"{context.idempotency_key}-{number}")
            started = time.perf_counter()
            previous = capture(step.name, partial(_in_time, step, previous, own))
            done.append(StepResult(step.name, previous, time.perf_counter() - started))
            if error := getattr(previous, "error", None):
                return PipelineResult(tuple(done), self._failure(number, as_tool_error(error)))
        return PipelineResult(tuple(done))

    def as_tool(self, inputs: Mapping[str, Any] | None = None, **settings: Unpack[Settings]) -> Tool:
        """Make a tool of the pipeline.

        The first step gets the tool's arguments as its previous result. The tool is read-only or idempotent only if
        every step is.
        """
        tools = [step.tool for step in self._steps if step.tool]
        rules = {tool.compatible_with for tool in tools} - {Compatibility()}
        if len(rules) > 1 and "compatible_with" not in settings:
            raise ConfigurationError(f'The steps of "{self.name}" work on different providers. State compatible_with.')
        derived: Any = {"description": self.description, "compatible_with": next(iter(rules), Compatibility())}
        derived |= {"timeout": self._timeout, **settings}
        derived["read_only"] = all(tool.read_only for tool in tools) and settings.get("read_only", True)
        derived["idempotent"] = all(tool.is_repeatable for tool in tools) and settings.get("idempotent", True)

        def execute(_context: ToolContext, **arguments: JSONObject) -> Any:
            return self.run(arguments, context=_context).output

        # Register it under the caller's module, so that two apps that use one name clash instead of overwriting.
        execute.__module__ = sys._getframe(1).f_globals["__name__"]
        return define_tool(derived.pop("name", self.name), inputs=inputs or {}, execute=execute, **derived)

    @property
    def _timeout(self) -> float:
        return sum(step.tool.timeout for step in self._steps if step.tool) or Tool.timeout

    def _failure(self, number: int, error: ToolError) -> ToolError:
        message = f'Step {number} of "{self.name}" ({self._steps[number - 1].name}) failed: {error}'
        if acted := [step.name for step in self._steps[: number - 1] if step.tool and not step.tool.read_only]:
            message += f" These steps had already taken effect: {', '.join(acted)}."
        return ToolError(message, code=error.code)


def _takes(tool: Tool, argument: str) -> bool:
    schema = tool.input_schema
    is_open = schema.get("additionalProperties") is not False
    return argument in schema.get("properties", ()) or (is_open and argument == "name")


def _in_time(step: _Step, previous: Any, context: ToolContext) -> Any:
    # Start no tool after the deadline. The run has stopped waiting, and a person may be reviewing what was done.
    if step.tool and not context.seconds_left:
        raise ToolError("The time for the pipeline ran out before this step.", code="timeout")
    return step.perform(previous, context)
