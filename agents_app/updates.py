"""The types of what `runs.stream` and `runs.astream` yield."""

from .core.reading.drafts import Role
from .runtime.updates.types import (
    Call,
    CallsChanged,
    DraftEnded,
    Outcome,
    RunEnded,
    StatusChanged,
    StepStored,
    TextAdded,
    TurnStarted,
    Update,
    Wait,
)

__all__ = [
    "Call",
    "CallsChanged",
    "DraftEnded",
    "Outcome",
    "Role",
    "RunEnded",
    "StatusChanged",
    "StepStored",
    "TextAdded",
    "TurnStarted",
    "Update",
    "Wait",
]
