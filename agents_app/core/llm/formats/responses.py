"""OpenAI Responses, used without server-side state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...jsonvalues import JSONObject, dumps
from .. import failures
from ..fitting.output_schema import openai_format
from ..normalizer import Fitted
from ..options import body_options
from ..reply_limits import Parts
from ..types import CallRequest, Message, OnText, Reply, Request, Stop
from . import encoding, watching
from .common import after_think_tags, changed_ids, openai_usage, tool_name
from .files import responses_part

PATH = "/responses"


def write(fitted: Fitted, model: str, sent: encoding.SentHistory | None = None) -> JSONObject:
    # Only OpenAI's models need Responses for tools, whoever serves them.
    native = fitted.profile.vendor == "openai" or fitted.profile.tools_need_responses
    request, options = fitted.request, fitted.request.options
    writer = _Writer(changed_ids(request.messages, fitted.issuer), fitted.issuer, native)
    items = encoding.items(writer, request.messages, sent)
    body = {**body_options(options), "model": model, "input": items, "store": False, **_tools(request)}
    body["stream"] = options.get("stream", True)
    if request.instructions:
        body["instructions"] = request.instructions
    # With `store` off, reasoning reaches the next turn only if we fetch it encrypted and send it back.
    if native and fitted.profile.thinking != "none":
        body["include"] = [*body.get("include", []), "reasoning.encrypted_content"]
    if "max_tokens" in options:
        body["max_output_tokens"] = options["max_tokens"]
    if "thinking" in options:
        body["reasoning"] = {**body.get("reasoning", {}), "effort": options["thinking"] or "none"}
    # Move `verbosity` and `response_format` under `text`. The options may be written for Chat Completions.
    text = {**body.get("text", {}), **({"verbosity": body.pop("verbosity")} if "verbosity" in body else {})}
    if shape := body.pop("response_format", None):
        text["format"] = {"type": shape.get("type"), **shape.get("json_schema", {})}
    if request.output_schema:
        text["format"] = {"type": "json_schema", **openai_format(request.output_schema)}
    return {**body, "text": text} if text else body


def assemble(events: Iterable[JSONObject], on_text: OnText) -> JSONObject:
    done: list[JSONObject] = []
    parts = Parts()
    final = None
    names: dict[Any, Any] = {}
    for event in events:
        _tell_watcher(event, names, parts)
        match event.get("type"):
            case "response.output_text.delta":
                on_text(event["delta"])
            case "response.output_item.done":
                done.append(parts.keep(event["item"]))
                if event["item"].get("type") == "function_call":
                    parts.count_call()
            case str(kind) if kind.endswith(".delta"):
                parts.count_text(str(event.get("delta")))
            case "response.completed" | "response.incomplete" | "response.failed":
                final = {"status": event["type"].removeprefix("response."), **event["response"]}
    if final is None:
        raise failures.cut_short()
    # Prefer the streamed items. They hold the whole reasoning, and some providers leave the final output empty.
    return {**final, "output": done if len(done) >= len(final.get("output") or []) else final["output"]}


def _tell_watcher(event: JSONObject, names: dict[Any, Any], parts: Parts) -> None:
    """`names` holds the name of each call so far, by its place in the output."""
    index = event.get("output_index")
    match event:
        case {"type": "response.output_item.added", "item": {"type": "message"} as item}:
            watching.tell_message(is_commentary=item.get("phase") == "commentary")
        case {"type": "response.output_item.added", "item": {"type": "function_call", "name": name}}:
            names |= parts.keep({index: name})
        case {"type": "response.function_call_arguments.delta", "delta": piece}:
            watching.tell_arguments(index or 0, names.get(index), piece)


def read(body: JSONObject) -> Reply:
    if body.get("error") or body.get("status") in ("failed", "cancelled", "queued", "in_progress"):
        problem = body.get("error") or f"The response is {body['status']}."
        raise failures.provider_error(problem, kind="stream", status=200)
    items = body.get("output")
    if not isinstance(items, list):
        raise failures.malformed('it has no "output"')
    messages = [item for item in items if item["type"] == "message"]
    text = "".join(map(_text, messages))
    commentary = sum(len(_text(item)) for item in messages if item.get("phase") == "commentary")
    plain = all(item["type"] in ("message", "function_call") and not item.get("phase") for item in items)
    return Reply(
        text=text,
        answer_start=commentary or after_think_tags(text),
        thinking="\n\n".join(
            part["text"]
            for item in items
            if item["type"] == "reasoning"
            for part in item.get("summary") or item.get("content") or []
        ),
        calls=tuple(
            CallRequest.read(item.get("call_id"), item.get("name"), item.get("arguments"))
            for item in items
            if item["type"] == "function_call"
        ),
        stop=_stop(body, messages),
        usage=openai_usage(body.get("usage"), "input_tokens", "output_tokens"),
        opaque=None if plain else [_kept(item) for item in items],
    )


def _text(message: JSONObject) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in message.get("content") or [])


def _stop(body: JSONObject, messages: list[JSONObject]) -> Stop:
    reason = (body.get("incomplete_details") or {}).get("reason")
    refused = any(part.get("type") == "refusal" for item in messages for part in item.get("content") or [])
    if refused or reason == "content_filter":
        return "refusal"
    return "length" if body.get("status") == "incomplete" else "end"


def _kept(item: JSONObject) -> JSONObject:
    """Return the part of an output item to store. Tool calls have their own rows, so only a placeholder is kept."""
    if item["type"] == "function_call":
        # Keep only OpenAI's ids, which it pairs with reasoning. Other providers do not need theirs back.
        return {"type": item["type"], **({"id": item["id"]} if str(item.get("id")).startswith("fc") else {})}
    return {key: value for key, value in item.items() if key != "status" or item["type"] != "reasoning"}


def _tools(request: Request) -> JSONObject:
    if not request.tools:
        return {}
    # This format defaults to strict tools, which would make every optional argument required.
    tools = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters, "strict": False}
        for t in request.tools
    ]
    choice = request.tool_choice
    plain = choice in ("auto", "none", "required")
    return {"tools": tools, "tool_choice": choice if plain else {"type": "function", "name": choice}}


@dataclass(frozen=True)
class _Writer:
    ids: dict[str, str]
    issuer: str
    native: bool

    def write(self, messages: Sequence[Message]) -> list[JSONObject]:
        return [item for message in messages for item in _items(message, self.ids, self.issuer, self.native)]

    def may_split(self, before: Message, after: Message) -> bool:
        return after.role == "assistant"


def _items(message: Message, ids: dict[str, str], issuer: str, native: bool) -> list[JSONObject]:
    if message.role == "assistant":
        items = _assistant(message, ids, issuer)
        # OpenAI needs the items in their original order. DeepSeek needs the calls together, so others get them last.
        return items if native else sorted(items, key=lambda item: item.get("type") == "function_call")
    content: Any = message.text
    if message.media:
        content = [{"type": "input_text", "text": message.text}, *map(responses_part, message.media)]
    if message.role == "user":
        return [{"role": "user", "content": content}]
    return [{"type": "function_call_output", "call_id": ids.get(message.call_id, message.call_id), "output": content}]


def _assistant(message: Message, ids: dict[str, str], issuer: str) -> list[JSONObject]:
    calls: list[JSONObject] = [
        {
            "type": "function_call",
            "call_id": ids.get(c.id, c.id),
            "name": tool_name(c.name),
            "arguments": dumps(c.valid_arguments),
        }
        for c in message.calls
    ]
    kept = message.opaque_for(issuer)
    if kept is None:
        return [{"role": "assistant", "content": message.text}, *calls] if message.text else calls
    remaining = iter(calls)
    items = [{**item, **next(remaining)} if item["type"] == "function_call" else item for item in kept]
    # Drop trailing reasoning, which a cut-off reply can leave. The API rejects it without a following item.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items
