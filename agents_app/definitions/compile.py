"""Builds an agent class from a spec. Specs and classes are cached by digest, so an edit needs no invalidation."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..connectors.tools import build_tool
from ..core.agents import AGENTS, MultiStepAgent
from ..core.backend import default_backend_of
from ..core.code.agent import CodeAgent
from ..core.delegation import Delegation
from ..core.errors import ConfigurationError, blaming
from ..core.guards.guard import Guard, find_guards
from ..core.sandbox.choice import sandbox_of
from ..core.schemas import output_models
from ..core.spec import AgentSettings, AgentSpec, DelegationSettings, DelegationSpec
from ..core.tool_calling import ToolCallingAgent
from ..core.tools.tool import TOOLS, as_tool, flatten
from ..core.validation import is_own_member
from ..models import AgentVersion

KINDS: dict[str, type[MultiStepAgent]] = {"tool_calling": ToolCallingAgent, "code": CodeAgent}
UNREADABLE = "unreadable_version"


@lru_cache(maxsize=512)
def pinned_spec(digest: str) -> AgentSpec:
    try:
        return AgentSpec.parse(AgentVersion.objects.get(pk=digest).spec, f"Version {digest[:8]}", pinned=True)
    except ConfigurationError as error:
        raise ConfigurationError(error.message, code=UNREADABLE) from None


@dataclass(frozen=True)
class Outline:
    """What the end of a run needs to know of its spec."""

    name: str
    kind: str
    module: str
    has_on_finish: bool
    has_guards: bool
    sandbox: str


@lru_cache(maxsize=512)
def pinned_outline(digest: str) -> Outline:
    """Unlike `pinned_spec`, this works on a spec that only newer code can read."""
    name, spec = AgentVersion.objects.values_list("name", "spec").get(pk=digest)
    kind, module = spec.get("kind", "tool_calling"), spec.get("module", "")
    return Outline(name, kind, module, "has_on_finish" in spec, "guards" in spec, spec.get("sandbox", ""))


def pinned_class(digest: str) -> type[MultiStepAgent] | None:
    """Return the agent's class as it is written, or None for a row. Raise if this process lacks it."""
    outline = pinned_outline(digest)
    return AGENTS.get(outline.name, outline.module) if outline.kind == "python" else None


def has_guards(digest: str) -> bool:
    return pinned_outline(digest).has_guards


def guards_of(spec: AgentSpec) -> tuple[Guard, ...]:
    if not spec.guards:
        return ()
    with blaming(f'Agent "{spec.name}"'):
        return find_guards(spec.guards, AGENTS.get(spec.name, spec.module).guards if spec.kind == "python" else ())


class _Key:
    """A spec that hashes by digest."""

    def __init__(self, spec: AgentSpec) -> None:
        self.spec, self.digest = spec, spec.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and other.digest == self.digest


def agent_class(spec: AgentSpec) -> type[MultiStepAgent]:
    base: Any = AGENTS.get(spec.name, spec.module) if spec.kind == "python" else KINDS[spec.kind]
    own = {tool.name: tool for tool in flatten(base.tools) if not isinstance(tool, str)}
    # Python tools are not covered by the digest, so add them to the cache key.
    code: Any = tuple(
        None if tool.declared else own.get(tool.name) or TOOLS.get(tool.name, tool.module) for tool in spec.tools
    )
    return _compile(_Key(spec), base, code, guards_of(spec))


@lru_cache(maxsize=256)
def _compile(
    key: _Key, base: type[MultiStepAgent], code: tuple[object, ...], guards: tuple[Guard, ...]
) -> type[MultiStepAgent]:
    spec = key.spec
    body = {name: getattr(spec, name) for name in AgentSettings.model_fields}
    if is_own_member(base, "chat"):
        del body["chat"]
    if spec.sandbox == sandbox_of(base):  # Leave a member of the class's own with that name in place.
        del body["sandbox"]
    if default_backend_of(base) is not base.default_backend:
        del body["default_backend"]
    body |= {f"{name}_prompt": text for name, text in spec.prompts.items()}
    body |= {
        "__module__": base.__module__,
        "_output_model": output_models.model_of(base.output_schema) if spec.output_schema else None,
        "guards": guards,
        "provider": spec.provider or None,
        "model": base.model if spec.own_model else spec.model or None,
        "tools": [as_tool(made) if made else build_tool(tool) for tool, made in zip(spec.tools, code, strict=True)],
        "delegations": [_delegation(delegation, base) for delegation in spec.delegations],
    }
    return type(base.__name__, (base,), body, register=False)


def _delegation(spec: DelegationSpec, base: type[MultiStepAgent]) -> Delegation:
    settings = {name: getattr(spec, name) for name in DelegationSettings.model_fields}
    delegation = Delegation(spec.agent, backend=spec.backend, **settings)
    delegation.backend_name = spec.backend_name
    delegation.accept(spec.input_schema)
    for written in base.delegations:
        if written.name == spec.tool_name and callable(written.requires_approval):
            delegation.requires_approval = written.requires_approval
    return delegation
