"""All that a customer may see of a conversation. Pages and protocols are given nothing else."""

from dataclasses import dataclass
from enum import StrEnum
from uuid import UUID


class State(StrEnum):
    WORKING = "working"
    WAITING = "waiting"
    """Staff must decide something, in this turn or in one before it."""
    ASKING = "asking"
    """The text is a question, which the customer's next message answers."""
    ASKED = "asked"
    """The text is a question that the customer has answered. The next exchange goes on with the same turn."""
    ANSWERED = "answered"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True, kw_only=True)
class File:
    id: UUID
    name: str
    media_type: str

    def to_dict(self) -> dict[str, str]:
        return {**vars(self), "id": str(self.id)}


@dataclass(frozen=True, kw_only=True)
class Citation:
    number: int
    """The text cites it as [number]."""
    title: str
    url: str
    """Safe to link to, or empty."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    state: State
    text: str = ""
    """Markdown. While WORKING it is a draft, which mostly grows, but can be emptied or replaced."""
    notice: str = ""
    """One translated line: what is being done, that staff must decide, or that the turn failed or was stopped."""
    error: str = ""
    """If FAILED: "failed", "blocked" or "limit"."""
    sources: tuple[Citation, ...] = ()
    files: tuple[File, ...] = ()
    """If ANSWERED: the turn's saved files."""
    score: int | None = None
    """The customer's own rating."""


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A customer's message, and the reply to it. A turn has one, and another for each question that was answered."""

    id: UUID
    key: str
    """The id that the client gave the message, a dot, and a digest."""
    run: UUID
    text: str
    files: tuple[File, ...]
    reply: Reply

    @property
    def message_id(self) -> str:
        return self.key.rpartition(".")[0]
