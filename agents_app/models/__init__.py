from .definitions import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from .journal import Approval, Event, ModelCall, Step, ToolCall
from .runs import AgentVersion, Allowance, Run, Worker

__all__ = [
    "AgentDefinition",
    "AgentVersion",
    "Allowance",
    "Approval",
    "Connection",
    "Delegation",
    "DelegationBackend",
    "Event",
    "ModelCall",
    "ModelProfile",
    "Run",
    "Step",
    "ToolCall",
    "ToolDefinition",
    "Worker",
]
