"""How much the files of one request may add up to."""

from dataclasses import dataclass

from ...files.preparing import Prepared
from .. import corrections
from ..prices import context_size
from ..profiles import Profile
from ..types import Request

# Anthropic takes requests of 32 MB and OpenAI of more. Bedrock and Gemini take 20 MB. The rest is for the history.
_BYTES = {"anthropic": 28_000_000, "openai": 28_000_000}
_BYTES_ELSEWHERE = 18_000_000
_IMAGES = 100
_PAGES = 100
# Less than the share at which a history is summarised, because a summary keeps the task's files.
_SHARE_OF_CONTEXT = 0.6
_ASSUMED_CONTEXT = 1_000_000
_CHARACTERS_PER_TOKEN = 3
_PIXELS_PER_TOKEN = 750
_TOKENS_PER_PICTURE = 1600
"""About what an image costs once the provider has scaled it. Each page of a PDF is also sent as one."""


@dataclass(frozen=True)
class Load:
    """What files take of a request, or may take."""

    bytes: int = 0
    images: int = 0
    pages: int = 0
    tokens: int = 0

    @classmethod
    def of_text(cls, text: str) -> "Load":
        return cls(tokens=-(-len(text) // _CHARACTERS_PER_TOKEN))

    @property
    def characters(self) -> int:
        """The length of a text that fits."""
        return self.tokens * _CHARACTERS_PER_TOKEN

    def __add__(self, other: "Load") -> "Load":
        return Load(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __sub__(self, other: "Load") -> "Load":
        return Load(**{name: value - getattr(other, name) for name, value in vars(self).items()})

    def beyond(self, room: "Load", share: float = 1) -> list[str]:
        """Return the names of the limits that this load exceeds."""
        return [name for name, value in vars(self).items() if value > getattr(room, name) * share]


def room_for(request: Request, profile: Profile) -> Load:
    def lowered(limit: int, correction: str) -> int:
        return min([limit, *map(int, corrections.values(request, correction))])

    return Load(
        bytes=lowered(_BYTES.get(profile.provider, _BYTES_ELSEWHERE), "file_bytes"),
        images=_IMAGES,
        pages=_PAGES,
        tokens=lowered(int((context_size(profile) or _ASSUMED_CONTEXT) * _SHARE_OF_CONTEXT), "file_tokens"),
    )


def load_of(file: Prepared) -> Load:
    """Return the load of a file that is sent as a file."""
    if file.kind == "text":
        return Load.of_text(file.text)
    if file.kind == "image":
        return Load(bytes=len(file.data), images=1, tokens=min(file.pixels // _PIXELS_PER_TOKEN, _TOKENS_PER_PICTURE))
    tokens = file.pages * _TOKENS_PER_PICTURE + Load.of_text(file.text).tokens
    return Load(bytes=len(file.data), pages=file.pages, tokens=tokens)
