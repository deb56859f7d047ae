"""Anthropic Messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ...jsonvalues import JSONObject
from .. import failures
from ..fitting import output_cap
from ..normalizer import Fitted
from ..options import body_options
from ..profiles import Profile
from ..reply_limits import Parts
from ..types import MESSAGES, CallRequest, Message, OnText, Reply, Request, Stop, Usage
from . import encoding, watching
from .common import changed_ids, count, tool_name
from .files import messages_block

PATH = "/v1/messages"
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("", "end_turn", "tool_use", "stop_sequence", "stop"), "end"),
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


def write(fitted: Fitted, model: str, sent: encoding.SentHistory | None = None) -> JSONObject:
    request, options = fitted.request, fitted.request.options
    turns = encoding.items(_Writer(changed_ids(request.messages, fitted.issuer), fitted.issuer), request.messages, sent)
    body = {**body_options(options), "model": model, "messages": turns, **_tools(request)}
    body["stream"] = options.get("stream", True)
    thinking = options.get("thinking")
    body["max_tokens"] = output_cap.sent(request, fitted.profile, MESSAGES)
    if request.instructions:
        body["system"] = request.instructions
    if "stop" in body:
        body["stop_sequences"] = body.pop("stop")
    if options.get("cache", True):
        body.setdefault("cache_control", {"type": "ephemeral"})
    if thinking is not None:
        body["thinking"] = _thinking(thinking, fitted.profile)
    output = {**body.get("output_config", {}), **({"effort": thinking} if isinstance(thinking, str) else {})}
    if request.output_schema:
        output["format"] = {"type": "json_schema", "schema": request.output_schema}
    return {**body, "output_config": output} if output else body


def assemble(events: Iterable[JSONObject], on_text: OnText) -> JSONObject:
    blocks: dict[int, JSONObject] = {}
    body: JSONObject = {"usage": {}}
    parts = Parts()
    for event in events:
        usage = event.get("usage")
        match event.get("type"):
            case "message_start":
                usage = event["message"].get("usage")
            case "content_block_start":
                blocks[event["index"]] = parts.keep(dict(event["content_block"]))
                if event["content_block"].get("type") == "tool_use":
                    parts.count_call()
            case "content_block_delta":
                _add(blocks[event["index"]], event["delta"], parts, on_text)
            case "message_delta":
                body |= parts.keep(event.get("delta") or {})
        body["usage"] |= {key: value for key, value in (usage or {}).items() if isinstance(value, int | float)}
    if not body.get("stop_reason"):
        raise failures.cut_short()
    parts.join()
    for block in blocks.values():
        if text := block.pop("partial_json", ""):
            block["input"] = CallRequest.read("", "", text).arguments
    return {**body, "content": list(blocks.values())}


def read(body: JSONObject) -> Reply:
    blocks = body.get("content")
    if not isinstance(blocks, list):
        raise failures.malformed('it has no "content"')
    stop = _STOPS.get(body.get("stop_reason") or "", "invalid")
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    if stop == "refusal" and not text:
        text = str((body.get("stop_details") or {}).get("explanation") or "")
    plain = all(block["type"] in ("text", "tool_use") for block in blocks)
    return Reply(
        text=text,
        thinking="".join(block.get("thinking") or "" for block in blocks if block["type"] == "thinking"),
        calls=tuple(
            CallRequest.read(block.get("id"), block.get("name"), block.get("input"))
            for block in blocks
            if block["type"] == "tool_use"
        ),
        stop=stop,
        usage=_usage(body.get("usage")),
        # Tool calls are stored in their own rows, so keep only a placeholder for each.
        opaque=None if plain else [{"type": "tool_use"} if b["type"] == "tool_use" else b for b in blocks],
    )


def _add(block: JSONObject, delta: JSONObject, parts: Parts, on_text: OnText) -> None:
    kind = delta.get("type")
    if kind == "citations_delta":
        block["citations"] = block.get("citations") or []
        block["citations"].append(parts.keep(delta["citation"]))
    elif key := ("partial_json" if kind == "input_json_delta" else _DELTAS.get(str(kind))):
        parts.append(block, key, delta.get(key) or "")
    if kind == "text_delta":
        on_text(delta["text"])
    elif kind == "input_json_delta":
        watching.tell_arguments(id(block), block.get("name"), delta.get("partial_json"))


def _usage(usage: Any) -> Usage:
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count(usage, "input_tokens") + cached + written,
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written,
    )


def _thinking(value: Any, profile: Profile) -> JSONObject:
    if value is False:
        return {"type": "between_tools" if profile.between_tools else "disabled"}
    shape = {"type": "enabled", "budget_tokens": value} if type(value) is int else {"type": "adaptive"}
    return {**shape, "display": "summarized"} if profile.hides_thinking else shape


def _tools(request: Request) -> JSONObject:
    if not request.tools:
        return {}
    tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools]
    choices = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}
    return {
        "tools": tools,
        "tool_choice": choices.get(request.tool_choice, {"type": "tool", "name": request.tool_choice}),
    }


@dataclass(frozen=True)
class _Writer:
    ids: dict[str, str]
    issuer: str

    def write(self, messages: Sequence[Message]) -> list[JSONObject]:
        ids = self.ids
        turns = [
            ("assistant", _assistant(m, ids, self.issuer)) if m.role == "assistant" else ("user", _user(m, ids))
            for m in messages
        ]
        # Merge consecutive turns and drop empty ones. The format needs all results of a reply in one user message.
        return [
            {"role": role, "content": [block for _, blocks in group for block in blocks]}
            for role, group in groupby((turn for turn in turns if turn[1]), key=lambda turn: turn[0])
        ]

    def may_split(self, before: Message, after: Message) -> bool:
        return after.role == "assistant" and len(self.write([before, after])) == 2


def _user(message: Message, ids: dict[str, str]) -> list[JSONObject]:
    content = [*_text(message.text), *map(messages_block, message.media)]
    if message.role == "user":
        return content
    result = {"type": "tool_result", "tool_use_id": ids.get(message.call_id, message.call_id)}
    return [{**result, "content": content if message.media else message.text, "is_error": message.is_error}]


def _assistant(message: Message, ids: dict[str, str], issuer: str) -> list[JSONObject]:
    calls: list[JSONObject] = [
        {"type": "tool_use", "id": ids.get(c.id, c.id), "name": tool_name(c.name), "input": c.valid_arguments}
        for c in message.calls
    ]
    blocks = message.opaque_for(issuer)
    if blocks is None:
        return [*_text(message.text), *calls]
    remaining = iter(calls)
    return [next(remaining) if block["type"] == "tool_use" else block for block in blocks if _can_return(block)]


def _can_return(block: JSONObject) -> bool:
    """Whether the API accepts this block in the history.

    A reply that was cut off can hold empty text or unsigned thinking, and both are rejected.
    """
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] != "thinking" or bool(block.get("signature"))


def _text(text: str) -> list[JSONObject]:
    return [{"type": "text", "text": text}] if text.strip() else []
