"""Fits a history to the models that have rules of their own for its ids and its order."""

import hashlib
import re
from dataclasses import replace

from ..types import CHAT, Decision, Message

_MISTRAL = re.compile(r"mi[sx]tral|(?:code|dev|magi|mini)stral|[pv][io]xtral")
# Their servers or chat templates refuse two user messages in a row.
_ALTERNATING = re.compile(rf"{_MISTRAL.pattern}|gemma|deepseek-(?:reasoner|r1)")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


def fit_history(messages: tuple[Message, ...], model: str, endpoint: str) -> tuple[tuple[Message, ...], list[Decision]]:
    if endpoint != CHAT or not _ALTERNATING.search(model.lower()):
        return messages, []
    said = [each for each in messages if each.role != "assistant" or each.text or each.calls]
    fitted = tuple(_alternating(_for_mistral(said) if _MISTRAL.search(model.lower()) else said))
    reason = f"The call ids or the order of roles were fitted to the rules of {model}."
    return fitted, [] if fitted == messages else [Decision(action="translate", subject="history", reason=reason)]


def _for_mistral(messages: list[Message]) -> list[Message]:
    """Mistral takes only ids of nine letters and digits, and no user message straight after a result."""
    fitted: list[Message] = []
    files: list[Message] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        if message.role != "tool":
            calls = tuple(replace(call, id=_mistral_id(call.id)) for call in message.calls)
            fitted.append(replace(message, calls=calls) if calls else message)
            continue
        fitted.append(replace(message, call_id=_mistral_id(message.call_id), media=()))
        if message.media:
            files.append(Message(role="user", text="A tool returned these files.", media=message.media))
        next_role = following.role if following else None
        if next_role == "user" or (files and next_role != "tool"):
            fitted += [Message(role="assistant", text="I have the results."), *files]
            files = []
    return fitted


def _alternating(messages: list[Message]) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role == "user":
            last = merged.pop()
            message = replace(last, text=f"{last.text}\n\n{message.text}", media=last.media + message.media)
        merged.append(message)
    return merged


def _mistral_id(call_id: str) -> str:
    return call_id if _MISTRAL_ID.fullmatch(call_id) else hashlib.sha256(call_id.encode()).hexdigest()[:9]
