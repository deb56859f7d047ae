"""A place in the stream of updates. It holds all that a reader must remember, so any process can go on from it."""

import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Self

from django.core import signing

from ...core.errors import InvalidRequest
from ...core.reading.drafts import Role

# Change the salt with the fields, so that an older cursor is refused and not misread.
_SALT = "agents_app.updates.1"


@dataclass(frozen=True)
class Draft:
    """How much of a draft the reader has been given."""

    attempt: str
    part: int
    step: int
    role: str
    length: int = 0
    checksum: int = 0
    has_ended: bool = False

    @property
    def id(self) -> str:
        return f"{self.attempt}-{self.part}"

    def extended(self, text: str) -> Self:
        return replace(self, length=self.length + len(text), checksum=zlib.crc32(text.encode(), self.checksum))

    def begins(self, answer: str) -> bool:
        """Whether the text so far is the start of this answer."""
        fits = self.role == Role.ANSWER and self.length <= len(answer)
        return fits and zlib.crc32(answer[: self.length].encode()) == self.checksum


@dataclass(frozen=True)
class Cursor:
    """The default is the start of the conversation."""

    events: Mapping[int, int] = field(default_factory=dict)
    """For each turn that has been announced and can still change, the number of the last event that was read."""
    latest: int = -1
    """The last turn that has been announced."""
    drafts: Mapping[str, Draft] = field(default_factory=dict)
    """By the id of their run."""

    def __str__(self) -> str:
        drafts = {run: astuple(draft) for run, draft in self.drafts.items()}
        return signing.Signer(salt=_SALT).sign_object([list(self.events.items()), self.latest, drafts], compress=True)

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            events, latest, drafts = signing.Signer(salt=_SALT).unsign_object(text)
        except signing.BadSignature:
            raise InvalidRequest("This cursor is not valid. Leave it out to read from the start.") from None
        return cls(dict(events), latest, {run: Draft(*values) for run, values in drafts.items()})
