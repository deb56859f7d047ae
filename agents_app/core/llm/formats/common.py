"""What the formats share."""

import hashlib
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from ...jsonvalues import JSONObject
from ..reply_limits import token_count
from ..types import Message, Usage
from . import inline_thinking

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def changed_ids(messages: tuple[Message, ...], issuer: str) -> dict[str, str]:
    """Map each call's id that cannot be sent as it is to the id to send.

    The model that issued an id gets it back unchanged. Other models get a form that every provider accepts.
    """
    foreign = [call.id for message in messages if message.calls and message.issuer != issuer for call in message.calls]
    if all(map(_PLAIN_ID.fullmatch, foreign)):
        return {}
    issuers = {call.id: message.issuer for message in messages for call in message.calls}
    return {
        each: f"call_{hashlib.sha256(each.encode()).hexdigest()[:24]}"
        for each in foreign
        if issuers[each] != issuer and not _PLAIN_ID.fullmatch(each)
    }


@lru_cache(maxsize=1024)
def tool_name(name: str) -> str:
    """Make a name safe to send. A model can invent a tool name that its provider then rejects in the history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def after_think_tags(text: str) -> int:
    return inline_thinking.split(text, is_asked_for=lambda tag: True)[1]


def count(source: Any, key: str) -> int:
    return token_count(source.get(key)) if isinstance(source, dict) else 0


def openai_usage(usage: JSONObject | None, prompt: str, completion: str) -> Usage:
    usage = usage or {}
    details = usage.get(f"{prompt}_details")
    sent, received = count(usage, prompt), count(usage, completion)
    read = min(count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"), sent)
    cost = usage.get("cost")
    return Usage(
        input_tokens=sent,
        output_tokens=received,
        cache_read_tokens=read,
        cache_write_tokens=min(count(details, "cache_write_tokens"), sent - read),
        unlisted_tokens=max(count(usage, "total_tokens") - sent - received, 0),
        cost=Decimal(str(cost)) if isinstance(cost, int | float) else None,
    )
