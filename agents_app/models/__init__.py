from .definitions import (
    AgentDefinition,
    Connection,
    Delegation,
    DelegationBackend,
    ModelProfile,
    Revision,
    ToolDefinition,
)
from .journal import Approval, Event, ModelCall, Observation, Step, ToolCall
from .pages import Provider, Usage
from .runs import AgentVersion, Allowance, Attachment, Run, SandboxState, Worker

__all__ = [
    "AgentDefinition",
    "AgentVersion",
    "Allowance",
    "Approval",
    "Attachment",
    "Connection",
    "Delegation",
    "DelegationBackend",
    "Event",
    "ModelCall",
    "ModelProfile",
    "Observation",
    "Provider",
    "Revision",
    "Run",
    "SandboxState",
    "Step",
    "ToolCall",
    "ToolDefinition",
    "Usage",
    "Worker",
]
