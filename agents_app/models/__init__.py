from .definitions import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from .journal import Approval, Event, ModelCall, Observation, Step, ToolCall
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
    "Run",
    "SandboxState",
    "Step",
    "ToolCall",
    "ToolDefinition",
    "Worker",
]
