"""The updates that a conversation's stream is made of.

A run has at most one open draft. Each draft gets any number of `TextAdded`, and then exactly one `DraftEnded`. Every
run that succeeds has one draft that ends as FINAL, whose text is its whole output, whether or not the model streamed.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any
from uuid import UUID

from ...core.errors import Failure
from ...core.jsonvalues import JSONObject
from ...core.llm.types import Media
from ...core.memory import CallStatus
from ...core.reading.drafts import Role
from ...models import Approval, Run, Step
from .cursor import Cursor


class Outcome(StrEnum):
    FINAL = "final"
    """The draft is the run's answer, and is complete."""
    NOTE = "note"
    """The draft is not the answer, even if it began as one. `StepStored` brings its whole text."""
    WITHDRAWN = "withdrawn"
    """The draft counts for nothing: the request failed, the answer was refused or repaired, or the run stopped."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """The run that an update is about."""

    run: UUID
    agent: str
    turn: int
    is_root: bool


@dataclass(frozen=True, kw_only=True)
class Call:
    """A tool call. It has a result or an error once it has ended."""

    id: UUID
    name: str
    status: CallStatus
    arguments: Any
    result: Any
    error: Failure | None


@dataclass(frozen=True, kw_only=True)
class Wait:
    """An approval, a question or an unknown outcome that waits for a person."""

    approval: UUID
    kind: Approval.Kind
    call: Call


@dataclass(frozen=True, kw_only=True)
class Update:
    source: Source
    cursor: Cursor = field(repr=False)
    """Reading from here gives what follows this update."""


@dataclass(frozen=True, kw_only=True)
class TurnStarted(Update):
    task: str
    inputs: JSONObject
    files: tuple[Media, ...]


@dataclass(frozen=True, kw_only=True)
class StatusChanged(Update):
    """The run is queued, running or waiting. It says FAILED only of a failure that has since been resumed."""

    status: Run.Status
    waiting_for: Run.Wait | None
    waits: tuple[Wait, ...]


@dataclass(frozen=True, kw_only=True)
class TextAdded(Update):
    draft: str
    step: int
    """The step that the reply will become, or 0 for an answer that was not streamed."""
    role: Role
    text: str


@dataclass(frozen=True, kw_only=True)
class DraftEnded(Update):
    draft: str
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class StepStored(Update):
    number: int
    kind: Step.Kind
    text: str
    thinking: str
    code: str
    calls: tuple[Call, ...]


@dataclass(frozen=True, kw_only=True)
class CallsChanged(Update):
    step: int
    calls: tuple[Call, ...]


@dataclass(frozen=True, kw_only=True)
class RunEnded(Update):
    """The run has ended. More can follow only if it failed and someone resumes it."""

    status: Run.Status
    output: Any
    error: Failure | None
    saved_files: tuple[Media, ...] = ()
    """The run's `saved_files`, without their data. A name is a path."""
