"""Joining a Chat Completions stream. Hosts differ most in how they split tool calls."""

import json
from collections.abc import Iterable
from typing import Any

from ...jsonvalues import JSONObject
from .. import failures
from ..model import OnText

_JOINED = ("content", "refusal", "reasoning_content", "reasoning")


def assemble(events: Iterable[JSONObject], on_text: OnText) -> JSONObject:
    message: JSONObject = {}
    calls = _Calls()
    usage = reason = None
    for event in events:
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or usage
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error"):
                raise failures.provider_error(choice["error"], kind="stream", status=200)
            reason = choice.get("finish_reason") or reason
            delta = choice.get("delta") or {}
            _add(message, delta, on_text)
            for fragment in delta.get("tool_calls") or []:
                calls.add(fragment)
    if reason is None:
        raise failures.cut_short()
    message["tool_calls"] = calls.calls
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}


def _add(message: JSONObject, delta: JSONObject, on_text: OnText) -> None:
    if isinstance(parts := delta.get("content"), list):
        delta = {**delta, "content": "".join(part.get("text") or "" for part in parts)}
    for key in _JOINED:
        if isinstance(delta.get(key), str):
            message[key] = message.get(key, "") + delta[key]
    if delta.get("content"):
        on_text(delta["content"])
    if delta.get("extra_content"):
        message["extra_content"] = delta["extra_content"]
    for key in ("reasoning_details", "thinking_blocks"):
        for fragment in delta.get(key) or []:
            _add_reasoning(message.setdefault(key, []), fragment)


def _add_reasoning(blocks: list[JSONObject], fragment: JSONObject) -> None:
    """Text comes in pieces, while the other fields repeat whole. A signature or encrypted data ends a block."""
    last = blocks[-1] if blocks else {}
    same = blocks and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if not same or last.get("data") or last.get("signature"):
        blocks.append(dict(fragment))
        return
    for key, value in fragment.items():
        if key in ("text", "summary", "thinking"):
            last[key] = (last.get(key) or "") + (value or "")
        elif value:
            last[key] = value


class _Calls:
    """OpenAI numbers the calls. Others leave the number out, give every call 0, or repeat ids and names."""

    def __init__(self) -> None:
        self.calls: list[JSONObject] = []
        self._by_index: dict[Any, JSONObject] = {}

    def add(self, fragment: JSONObject) -> None:
        function = fragment.get("function") or {}
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call = self._continued(fragment, function.get("name"), arguments)
        if call is None:
            call = {"id": "", "function": {"name": "", "arguments": ""}}
            self.calls.append(call)
        self._by_index[fragment.get("index")] = call
        call["id"] = call["id"] or fragment.get("id") or ""
        call.update({k: v for k, v in fragment.items() if v and k not in ("id", "index", "function")})
        known = call["function"]
        if (name := function.get("name") or "") != known["name"]:
            known["name"] += name
        if not _is_whole(known["arguments"]) or not arguments.lstrip().startswith("{"):
            known["arguments"] += arguments
        else:  # A placeholder "{}" came first, or the host repeats the whole object at the end.
            known["arguments"] = arguments

    def _continued(self, fragment: JSONObject, name: str | None, arguments: str) -> JSONObject | None:
        index, call_id = fragment.get("index"), fragment.get("id")
        current = self._by_index.get(index)
        if index is None and self.calls:
            current = self.calls[-1]
        if current is None:
            # Some hosts count fragments, not calls: one without a name cannot begin a call.
            return self.calls[-1] if self.calls and not name and not call_id else None
        if call_id and current["id"] and call_id != current["id"]:
            earlier = next((call for call in self.calls if call["id"] == call_id), None)
            return earlier or (None if name else current)
        begins = name and not call_id and (arguments.lstrip().startswith("{") or name != current["function"]["name"])
        return None if begins and _is_whole(current["function"]["arguments"]) else current


def _is_whole(arguments: str) -> bool:
    if not arguments.rstrip().endswith("}"):
        return False
    try:
        json.loads(arguments)
    except ValueError:
        return False
    return True
