"""A context size from options, and a warning for Ollama, which cuts a long history without an error."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...jsonvalues import dumps
from ..profiles import Profile
from ..types import Decision, Request

OLLAMA_DEFAULT = 4096
OLLAMA_ADVICE = (
    "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, and give this app the same number, "
    'in that variable or in the option "context_size".'
)
_CHARACTERS_PER_TOKEN = 4


def stated_size(vendor: str, options: Mapping[str, Any]) -> int | None:
    """Return the context size that a provider's or a model's options give, or for Ollama its own variable."""
    variable = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip() if vendor == "ollama" else ""
    return options.get("context_size") or (int(variable) if variable.isdecimal() else 0) or None


def cuts_silently(vendor: str, model: str) -> bool:
    through_litellm = vendor == "litellm" and model.startswith(("ollama/", "ollama_chat/"))
    # Ollama runs its cloud models with their whole window.
    return (vendor == "ollama" or through_litellm) and not model.endswith((":cloud", "-cloud"))


def warnings(request: Request, profile: Profile) -> list[Decision]:
    if not cuts_silently(profile.vendor, profile.model):
        return []
    size = profile.context_size or OLLAMA_DEFAULT
    total = 0
    for characters in _sizes(request):
        total += characters
        if total > size * _CHARACTERS_PER_TOKEN:
            window = "the context size" if profile.context_size else "Ollama's default window"
            reason = f"The request seems longer than {window}, {size:,} tokens, so Ollama may have cut it."
            return [Decision(action="warning", subject="context_size", reason=f"{reason} {OLLAMA_ADVICE}")]
    return []


def _sizes(request: Request) -> Iterator[int]:
    yield len(request.instructions)
    yield from (len(tool.description) + len(dumps(tool.parameters)) for tool in request.tools)
    yield from (message.size for message in request.messages)
