"""A file in a message."""

import base64
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Media:
    """An image, a PDF, a text file or a sound, as base64 `data`. An image or a PDF can be a `url` instead."""

    media_type: str = "image/*"
    data: str = ""
    url: str = ""
    attachment: str = ""
    """The id of a stored file, whose data the runtime fills in."""
    name: str = ""
    """The file's name, which the model is told."""

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str = "image/*", *, name: str = "") -> "Media":
        return cls(media_type=media_type, data=base64.b64encode(content).decode(), name=name)

    @property
    def kind(self) -> str:
        return self.media_type.partition("/")[0]

    @property
    def is_remote(self) -> bool:
        """Whether the provider has to fetch it."""
        return bool(self.url) and not self.url.startswith("data:")

    @property
    def location(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"
