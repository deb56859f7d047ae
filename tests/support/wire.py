"""Replies in the three wire formats, whole and streamed. Nothing here uses the package's own code."""

import hashlib
import json
from dataclasses import dataclass
from uuid import uuid4


@dataclass
class Say:
    text: str = ""
    calls: tuple = ()
    """Pairs of a name and arguments. Arguments given as text are sent as they are."""
    thinking: str = ""
    stop: str = "end"
    tokens: tuple = (100, 10)
    cached: int = 0
    call_id: str | None = None

    def identified_calls(self):
        for name, arguments in self.calls:
            call_id = f"id_{uuid4().hex[:12]}" if self.call_id is None else self.call_id
            yield call_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def use(name, /, **arguments):
    return Say(calls=[(name, arguments)])


def signature(model, thinking):
    return hashlib.sha256(f"{model}:{thinking}".encode()).hexdigest()


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def sse(events):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))


def chat(say, model, stream):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in say.identified_calls()
    ]
    reason = {"length": "length", "refusal": "content_filter"}.get(say.stop, "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": say.tokens[0], "completion_tokens": say.tokens[1], "total_tokens": sum(say.tokens)}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    thought = {"reasoning_content": say.thinking} if say.thinking else {}
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    if not stream:
        message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None, **thought}
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        return {**head, "object": "chat.completion", "choices": choices, "usage": usage}
    deltas = [{"role": "assistant", **thought}, *({"content": part} for part in halves(say.text))]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        parts = halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, {"choices": [], "usage": usage}]
    return [{**head, "object": "chat.completion.chunk", **event} for event in events]


def messages(say, model, stream):
    blocks = []  # Each with its empty form and its deltas.
    if say.thinking:
        signed = signature(model, say.thinking)
        deltas = [{"type": "thinking_delta", "thinking": part} for part in halves(say.thinking)]
        deltas.append({"type": "signature_delta", "signature": signed})
        whole = {"type": "thinking", "thinking": say.thinking, "signature": signed}
        blocks.append((whole, {"thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": part} for part in halves(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"text": ""}, deltas))
    for call_id, name, arguments in say.identified_calls():
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in halves(arguments)]
        whole = {"type": "tool_use", "id": call_id, "name": name, "input": {} if stream else json.loads(arguments)}
        blocks.append((whole, {}, deltas))
    reason = {"length": "max_tokens", "end": "tool_use" if say.calls else "end_turn"}.get(say.stop, say.stop)
    usage = {"input_tokens": say.tokens[0] - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": 1}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    if not stream:
        content = [whole for whole, _, _ in blocks]
        return {**head, "content": content, "stop_reason": reason, "usage": {**usage, "output_tokens": say.tokens[1]}}
    events = [{"type": "message_start", "message": {**head, "content": [], "usage": usage}}]
    for index, (whole, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": {**whole, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": say.tokens[1]}}
    return [*events, ending, {"type": "message_stop"}]


def responses(say, model, stream):
    items = []
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        signed = signature(model, say.thinking)
        items.append({"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": summary, "encrypted_content": signed})
    if say.text:
        refusal = {"type": "refusal", "refusal": say.text}
        part = refusal if say.stop == "refusal" else {"type": "output_text", "text": say.text}
        items.append({"type": "message", "id": f"msg_{uuid4().hex}", "role": "assistant", "content": [part]})
    for call_id, name, arguments in say.identified_calls():
        call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        items.append({**call, "id": f"fc_{uuid4().hex}"})
    usage = {"input_tokens": say.tokens[0], "output_tokens": say.tokens[1]}
    usage["input_tokens_details"] = {"cached_tokens": say.cached}
    body = {"id": "resp_1", "status": "completed", "model": model, "output": items, "usage": usage}
    if say.stop == "length":
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if not stream:
        return body
    events = [{"type": "response.output_text.delta", "delta": part} for part in halves(say.text)]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return [*events, {"type": f"response.{body['status']}", "response": body}]
