from .callbacks import Callback
from .cascades import CascadeCall, CascadePause
from .cases import Case, CaseSet
from .definitions import (
    AgentDefinition,
    Connection,
    Delegation,
    DelegationBackend,
    ModelProfile,
    Revision,
    ToolDefinition,
)
from .erasure import ErasedFile
from .feedback import Feedback
from .guards import GuardAction
from .journal import Approval, Event, ModelCall, Observation, Step, ToolCall
from .ledger import LedgerLine, MetricLabel
from .limits import AccountLimit, Reservation, VisitorSpend
from .pages import Provider, Usage
from .runs import AgentVersion, Allowance, Attachment, Run, SandboxState
from .served_calls import ServedCall
from .submissions import Submission
from .trials import Trial, TrialCase
from .webhooks import Delivery, Webhook
from .workers import ProviderPace, Worker

__all__ = [
    "AccountLimit",
    "AgentDefinition",
    "AgentVersion",
    "Allowance",
    "Approval",
    "Attachment",
    "Callback",
    "CascadeCall",
    "CascadePause",
    "Case",
    "CaseSet",
    "Connection",
    "Delegation",
    "DelegationBackend",
    "Delivery",
    "ErasedFile",
    "Event",
    "Feedback",
    "GuardAction",
    "LedgerLine",
    "MetricLabel",
    "ModelCall",
    "ModelProfile",
    "Observation",
    "Provider",
    "ProviderPace",
    "Reservation",
    "Revision",
    "Run",
    "SandboxState",
    "ServedCall",
    "Step",
    "Submission",
    "ToolCall",
    "ToolDefinition",
    "Trial",
    "TrialCase",
    "Usage",
    "VisitorSpend",
    "Webhook",
    "Worker",
]
