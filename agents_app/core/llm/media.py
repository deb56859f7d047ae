"""A file in a message."""

import base64
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Media:
    """An image or a sound, as base64 `data` or, for images, a `url` that the provider fetches."""

    media_type: str = "image/*"
    data: str = ""
    url: str = ""
    attachment: str = ""
    """The id of a stored file, whose data the runtime fills in."""

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str = "image/*") -> "Media":
        return cls(media_type=media_type, data=base64.b64encode(content).decode())

    @property
    def kind(self) -> str:
        return self.media_type.partition("/")[0]

    @property
    def location(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"
