"""The Chat Completions format, as used by OpenAI and by compatible providers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ...jsonvalues import JSONObject
from .. import corrections, failures
from ..fitting import output_cap
from ..fitting.output_schema import openai_format
from ..normalizer import Fitted
from ..options import body_options
from ..types import CHAT, CallRequest, Media, Message, Reply, Request, Stop
from . import encoding
from .chat_stream import assemble
from .common import after_think_tags, changed_ids, openai_usage, tool_name
from .files import chat_part

__all__ = ["PATH", "assemble", "read", "unbound_reasoning", "write"]

PATH = "/chat/completions"
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "extra_content")
_CALL_FIELDS = ("extra_content", "provider_specific_fields")
_ENDED: tuple[str, ...] = (
    "",
    "stop",
    "tool_calls",
    "function_call",
    "tool_use",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
)
_ENDED += ("complete", "completed", "tool_call", "end", "finished", "stop_word")
_CUT = re.compile(r"length|max_.*tokens|token_limit|context")
_REFUSED = re.compile(r"filter|refus|safety|recitation|sensitive|prohibited|block|guardrail|spii")
_BROKEN = re.compile(r"error|abort|insufficient|timeout|cancel")
# Gemini 3 rejects a call without a signature. It accepts this placeholder on calls whose own we do not have.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
_REQUIRED_ON_REPLIES = {"gemini": "thought_signature", "deepseek": "reasoning_content"}


def write(fitted: Fitted, model: str, vendor: str, sent: encoding.SentHistory | None = None) -> JSONObject:
    request, options = fitted.request, fitted.request.options
    body = {**body_options(options), "model": model, "messages": _messages(fitted, vendor, sent), **_tools(request)}
    body["stream"] = options.get("stream", True)
    if body["stream"] and not corrections.has(request, "stream_options"):
        body["stream_options"] = {"include_usage": True}
    if "max_tokens" in options:
        body[output_cap.chat_field(request, fitted.profile)] = options["max_tokens"]
    if vendor == "deepseek" and options.get("thinking") is False:
        body["thinking"] = {"type": "disabled"}
    elif "thinking" in options:
        body["reasoning_effort"] = options["thinking"] or "none"
    if request.output_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": openai_format(request.output_schema)}
    return body


def read(body: JSONObject) -> Reply:
    if not body.get("choices"):
        raise failures.malformed('it has no "choices"')
    choice = body["choices"][0]
    reason = str(choice.get("finish_reason") or "").lower()
    if choice.get("error") or _BROKEN.search(reason):
        raise failures.provider_error(choice.get("error") or f"The host stopped: {reason}", kind="stream", status=200)
    message = choice["message"]
    calls = message.get("tool_calls") or []
    text = _text(message.get("content")) or (message.get("audio") or {}).get("transcript") or ""
    return Reply(
        text=text + (message.get("refusal") or ""),
        answer_start=after_think_tags(text),
        thinking=str(message.get("reasoning_content") or message.get("reasoning") or ""),
        calls=tuple(_read_call(call) for call in calls),
        stop="refusal" if message.get("refusal") else _stop(reason),
        usage=openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
        opaque=_opaque(message, calls),
    )


def unbound_reasoning(opaque: Any, issuer: str) -> JSONObject | None:
    """Return the part of a reply's `opaque` that a later turn of its thread sends back.

    DeepSeek wants its reasoning for the whole conversation. That is plain text, which no change of prompt invalidates.
    """
    if f"/{CHAT}/" not in issuer or "deepseek" not in issuer.lower() or not isinstance(opaque, dict):
        return None
    text = opaque.get("message", {}).get("reasoning_content")
    return {"message": {"reasoning_content": text}, "calls": [{} for _ in opaque["calls"]]} if text else None


def _stop(reason: str) -> Stop:
    if reason in _ENDED:
        return "end"
    return "refusal" if _REFUSED.search(reason) else "length" if _CUT.search(reason) else "invalid"


def _read_call(call: JSONObject) -> CallRequest:
    function = call.get("function") or {}
    return CallRequest.read(call.get("id"), function.get("name"), function.get("arguments"))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    return content or ""


def _opaque(message: JSONObject, calls: list[JSONObject]) -> JSONObject | None:
    fields = {key: message[key] for key in _REASONING_FIELDS if message.get(key) not in (None, [])}
    on_calls = [{key: call[key] for key in _CALL_FIELDS if call.get(key)} for call in calls]
    return {"message": fields, "calls": on_calls} if fields or any(on_calls) else None


def _tools(request: Request) -> JSONObject:
    if not request.tools:
        return {}
    tools = [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in request.tools
    ]
    choice = request.tool_choice
    if choice == "auto":
        return {"tools": tools}
    named = {"type": "function", "function": {"name": choice}}
    return {"tools": tools, "tool_choice": choice if choice in ("none", "required") else named}


def _messages(fitted: Fitted, vendor: str, sent: encoding.SentHistory | None) -> list[Any]:
    request = fitted.request
    required = {_REQUIRED_ON_REPLIES.get(vendor, ""), *corrections.values(request, "missing")}
    writer = _Writer(changed_ids(request.messages, fitted.issuer), fitted.issuer, required)
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    return [*system, *encoding.items(writer, request.messages, sent)]


@dataclass(frozen=True)
class _Writer:
    ids: dict[str, str]
    issuer: str
    required: set[str]

    def write(self, messages: Sequence[Message]) -> list[JSONObject]:
        ids = self.ids
        written: list[JSONObject] = []
        for role, group in groupby(messages, key=lambda message: message.role):
            turn = list(group)
            if role == "user":
                written += [_user(message.text, message.media) for message in turn]
            elif role == "assistant":
                written += [_assistant(m, ids, self.issuer, self.required) for m in turn if m.text or m.calls]
            else:
                written += [
                    {"role": "tool", "tool_call_id": ids.get(m.call_id, m.call_id), "content": m.text} for m in turn
                ]
                # Tool messages hold only text and must be consecutive, so their files follow in a user message.
                if media := tuple(item for message in turn for item in message.media):
                    written.append(_user("The tools returned these files.", media))
        return written

    def may_split(self, before: Message, after: Message) -> bool:
        return after.role == "assistant"


def _user(text: str, media: tuple[Media, ...]) -> JSONObject:
    if not media:
        return {"role": "user", "content": text}
    parts: list[JSONObject] = [{"type": "text", "text": text}] if text else []
    return {"role": "user", "content": [*parts, *map(chat_part, media)]}


def _assistant(message: Message, ids: dict[str, str], issuer: str, required: set[str]) -> JSONObject:
    opaque = message.opaque_for(issuer) or {"message": {}, "calls": [{}] * len(message.calls)}
    on_calls = opaque["calls"]
    # Gemini signs only the first of several calls.
    if "thought_signature" in required and not any(on_calls):
        on_calls = [_UNSIGNED] * len(on_calls)
    written = {"role": "assistant", "content": message.text or None, **opaque["message"]}
    if message.calls:
        written["tool_calls"] = [
            {
                "id": ids.get(call.id, call.id),
                "type": "function",
                "function": {"name": tool_name(call.name), "arguments": call.valid_json},
                **extra,
            }
            for call, extra in zip(message.calls, on_calls, strict=True)
        ]
    if "reasoning_content" in required:  # Even on another model's reply, and on one without calls.
        written.setdefault("reasoning_content", "")
    return written
