"""What a provider has refused so far, and how that changes the next request.

A correction is a `self_correct` Decision. Its subject, `kind` or `kind:value`, says all that is needed to apply it, so
stored decisions replay on later steps and when a request is rebuilt. Their order does not matter.

To add a kind, write a reader in `refusals.py` that returns its subject. Then act on the subject: in `_FACTS` if it only
changes the profile, otherwise wherever the request is fitted, through `has` or `values`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .options import SAMPLING
from .profiles import Profile
from .types import CHAT, RESPONSES, Decision, Request

SIGNATURES = "signatures"
"""Its value is how many messages, from the start of the history, are sent without their reasoning."""
NO_CHAT, NO_RESPONSES = f"endpoint:{CHAT}", f"endpoint:{RESPONSES}"
TOOLS_WITH_THINKING = "tools_with_thinking"
EVERY_TOOL = "*"
"""In `schema:*`, it stands for the name of each tool."""

# Where several corrections set one fact, the last one here wins.
_FACTS: dict[str, dict[str, Any]] = {
    "tool_choice": {"forced_tool": "never"},
    "output_schema": {"structured_output": False},
    "images": {"images": False},
    "pdf": {"pdf": False},
    "audio": {"audio": False},
    "thinking:display": {"hides_thinking": False},
    "thinking:disabled": {"between_tools": True},
    "thinking:between_tools": {"between_tools": False},
    "thinking:budget": {"thinking": "adaptive", "hides_thinking": True},
    "thinking:adaptive": {"thinking": "budget"},
    "thinking": {"thinking": "none"},
    NO_CHAT: {"endpoint": RESPONSES, "tools_need_responses": True},
    # A gateway without Responses may take tools with thinking on Chat Completions, so that is tried.
    NO_RESPONSES: {"endpoint": CHAT, "tools_need_responses": False},
    TOOLS_WITH_THINKING: {"tools_need_responses": True, "thinks_by_default": True},
}
# A new value of one of these kinds replaces the old one.
_SUPERSEDED = (SIGNATURES, "max_tokens", "efforts", "file_bytes", "file_tokens")


def has(request: Request, subject: str) -> bool:
    return any(each.subject == subject for each in request.corrections)


def values(request: Request, kind: str) -> list[str]:
    subjects = (each.subject.partition(":") for each in request.corrections)
    return [value for found, _, value in subjects if found == kind and value]


def among(decisions: Iterable[Decision], *, summarised: bool = False) -> tuple[Decision, ...]:
    """Return the corrections in a step's decisions. `summarised` leaves out those about the history that is gone."""
    found = (each for each in decisions if each.action == "self_correct")
    return tuple(each for each in found if not (summarised and _kind(each) == SIGNATURES))


def merged(earlier: Iterable[Decision], later: Iterable[Decision]) -> tuple[Decision, ...]:
    """Return `later`, and before it the earlier corrections that it neither repeats nor replaces."""
    later = tuple(later)
    covered = {_key(each) for each in among(later)}
    return (*(each for each in earlier if _key(each) not in covered), *later)


def added(request: Request, corrections: tuple[Decision, ...]) -> Request:
    """Return the request with these corrections, for `Model.fit` to apply."""
    if not corrections:
        return request
    # None also hides the model's own value of the option.
    unset = {each.subject: None for each in corrections if each.subject in SAMPLING}
    return replace(request, options={**request.options, **unset}, corrections=merged(request.corrections, corrections))


def corrected(request: Request, profile: Profile) -> tuple[Request, Profile]:
    """Return the request and the profile as the request's corrections leave them."""
    if not request.corrections:
        return request, profile
    facts = {name: value for subject, each in _FACTS.items() if has(request, subject) for name, value in each.items()}
    for limit in values(request, "max_tokens"):
        facts["max_output_tokens"] = int(limit)
    for levels in values(request, "efforts"):
        facts["efforts"] = tuple(levels.split(","))
    if count := unsigned_messages(request):
        before = (each if each.opaque is None else replace(each, opaque=None) for each in request.messages[:count])
        request = replace(request, messages=(*before, *request.messages[count:]))
    return request, replace(profile, **facts)


def unsigned_messages(request: Request) -> int:
    return max(map(int, values(request, SIGNATURES)), default=0)


def _kind(correction: Decision) -> str:
    return correction.subject.partition(":")[0]


def _key(correction: Decision) -> str:
    return _kind(correction) if _kind(correction) in _SUPERSEDED else correction.subject
