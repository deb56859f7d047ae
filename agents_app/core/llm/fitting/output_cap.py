"""How many tokens a reply may take, thinking included."""

from .. import corrections
from ..profiles import Profile, is_reasoning_gpt
from ..thinking import is_on
from ..types import MESSAGES, Request

SHARE_OF_WINDOW = 4
"""A history is summarised when it fills three quarters of the window, which leaves a quarter for the reply."""
_ANSWER = 8192
_WITH_THINKING = 32_000
_WITH_HARD_THINKING = 64_000
# Anthropic's SDK expects a longer reply to take over ten minutes, and wants it streamed unless a timeout is given.
_UNSTREAMED = 21_333


def sent(request: Request, profile: Profile, endpoint: str) -> int | None:
    """Return the cap for a fitted request. Only the Messages format requires one."""
    if asked := request.options.get("max_tokens"):
        return int(asked)
    if endpoint != MESSAGES:
        return None
    wanted = _default(request, profile)
    return min(wanted, profile.max_output_tokens or wanted)


def chat_field(request: Request, profile: Profile) -> str:
    """Return the cap's name on Chat Completions. OpenAI's reasoning models refuse the one that other hosts need."""
    if refused := corrections.values(request, "field"):
        return "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
    from_openai = profile.vendor == "openai" or (profile.vendor == "compatible" and is_reasoning_gpt(profile.model))
    return "max_completion_tokens" if from_openai else "max_tokens"


def _default(request: Request, profile: Profile) -> int:
    options = request.options
    thinking = options.get("thinking")
    if type(thinking) is int:
        return _ANSWER + thinking
    if not is_on(thinking, profile):
        return _ANSWER
    room = _WITH_HARD_THINKING if thinking in ("xhigh", "max") else _WITH_THINKING
    if not options.get("stream", True) and "timeout" not in options:
        room = _UNSTREAMED
    if profile.context_size:
        room = min(room, max(profile.context_size // SHARE_OF_WINDOW, _ANSWER))
    return room
