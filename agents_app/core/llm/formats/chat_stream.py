"""Joining a Chat Completions stream. Providers differ most in how they split tool calls."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...jsonvalues import JSONObject
from .. import failures
from ..reply_body import DONE
from ..reply_limits import Parts
from ..types import OnText
from . import watching

_JOINED = ("content", "refusal", "reasoning_content", "reasoning")


def assemble(events: Iterable[JSONObject], on_text: OnText) -> JSONObject:
    message: JSONObject = {}
    parts = Parts()
    calls = _Calls(parts)
    usage = reason = None
    for event in events:
        if event is DONE and (message or calls.begun):
            reason = reason or "stop"
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or usage
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error"):
                raise failures.provider_error(choice["error"], kind="stream", status=200)
            reason = choice.get("finish_reason") or reason
            # Some providers repeat the whole message at the end, and some send only that.
            delta = choice.get("delta") or (None if message or calls.begun else choice.get("message")) or {}
            _add(message, delta, parts, on_text)
            for fragment in delta.get("tool_calls") or []:
                calls.add(fragment)
    if reason is None:
        raise failures.cut_short()
    parts.join()
    message["tool_calls"] = calls.calls
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}


def _add(message: JSONObject, delta: JSONObject, parts: Parts, on_text: OnText) -> None:
    if isinstance(content := delta.get("content"), list):
        delta = {**delta, "content": "".join(part.get("text") or "" for part in content)}
    for key in _JOINED:
        if isinstance(delta.get(key), str):
            parts.append(message, key, delta[key])
    if delta.get("content"):
        on_text(delta["content"])
    if delta.get("extra_content"):
        message["extra_content"] = delta["extra_content"]
    for key in ("reasoning_details", "thinking_blocks"):
        for fragment in delta.get(key) or []:
            _add_reasoning(message.setdefault(key, []), fragment, parts)


def _add_reasoning(blocks: list[JSONObject], fragment: JSONObject, parts: Parts) -> None:
    """Merge a fragment into the reasoning blocks.

    Text arrives in pieces, and the other fields are repeated whole. A signature or encrypted data ends a block.
    """
    last = blocks[-1] if blocks else {}
    same = blocks and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if not same or last.get("data") or last.get("signature"):
        blocks.append(parts.keep(dict(fragment)))
        return
    for key, value in fragment.items():
        if key in ("text", "summary", "thinking"):
            parts.append(last, key, value or "")
        elif value and value != last.get(key):
            last |= parts.keep({key: value})


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: JSONObject = field(default_factory=dict)
    tentative: bool = False
    """True if this began as a repeat of the previous call's name. It counts as a call only if arguments follow."""

    @property
    def arguments(self) -> str:
        pieces = self.pieces
        if len(pieces) < 2 or _is_whole("".join(pieces)):
            return "".join(pieces)
        # Some providers send a placeholder "{}" before or after the real object.
        for placeholder, rest in ((pieces[0], pieces[1:]), (pieces[-1], pieces[:-1])):
            if placeholder == "{}" and _is_whole("".join(rest)):
                return "".join(rest)
        # Others resend everything so far in each piece, or repeat the whole object at the end.
        *earlier, last = pieces
        repeats = last == "".join(earlier) or all(last.startswith(piece) for piece in earlier)
        return last if repeats and _is_whole(last) else "".join(pieces)


class _Calls:
    """Groups streamed fragments into tool calls.

    OpenAI gives each call an index. Other providers omit it, give every call 0, or repeat ids and names.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._calls: list[_Call] = []
        self._by_index: dict[Any, _Call] = {}

    @property
    def begun(self) -> bool:
        return bool(self._calls)

    @property
    def calls(self) -> list[JSONObject]:
        return [
            {**call.extra, "id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in self._calls
            if call.pieces or not call.tentative
        ]

    def add(self, fragment: JSONObject) -> None:
        function = fragment.get("function") or {}
        call_id, name, piece = fragment.get("id") or "", function.get("name") or "", function.get("arguments") or ""
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        call = self._continued(fragment.get("index"), call_id, name, piece)
        if call is None:
            self._parts.count_call()
            last = self._by_index.get(fragment.get("index"))
            self._calls.append(
                call := _Call(tentative=last is not None and name == last.name and call_id in ("", last.id))
            )
        self._by_index[fragment.get("index")] = call
        call.id = call.id or self._parts.keep(call_id)
        for key, value in fragment.items():
            if value and key not in ("id", "index", "function") and value != call.extra.get(key):
                call.extra |= self._parts.keep({key: value})
        if name and name != call.name:
            call.name = self._parts.keep(name if name.startswith(call.name) else call.name + name)
        if piece:
            self._parts.count_text(piece)
            previous = call.pieces[-1] if call.pieces else ""
            call.pieces.append(piece)
            # Some providers resend everything so far in each piece.
            added = piece.removeprefix(previous) if previous.startswith('{"') else piece
            watching.tell_arguments(id(call), call.name, added)

    def _continued(self, index: Any, call_id: str, name: str, piece: str) -> _Call | None:
        latest = self._calls[-1] if self._calls else None
        current = latest if index is None else self._by_index.get(index)
        if current is None:
            # Some providers give each fragment a new index. Without a name or an id, it continues the latest call.
            return None if name or call_id else latest
        if call_id and call_id != current.id:
            current = next((call for call in self._calls if call.id == call_id), current)
        if not name or not current.name:
            return current
        new_id = bool(call_id and current.id and call_id != current.id)
        return None if _begins_another(current, new_id, name, piece) else current


def _begins_another(current: _Call, new_id: bool, name: str, piece: str) -> bool:
    """Whether a named fragment at the current call's index starts a new call."""
    opens = piece.lstrip().startswith("{")
    if piece and not opens and not new_id and name == current.name:
        return False  # Decide the usual case without joining the arguments, which would be quadratic.
    so_far = current.arguments
    if not so_far:
        # If unsure, treat it as the same call. A spurious second call would run the tool twice.
        return (new_id and not piece) if name.startswith(current.name) else new_id or opens
    if not _is_whole(so_far):
        return new_id and (opens or not piece or name != current.name)
    if new_id or name != current.name:
        return True
    return not piece or (opens and "{}" not in (piece, so_far) and (piece != so_far or not current.id))


def _is_whole(arguments: str) -> bool:
    if not arguments.rstrip().endswith("}"):
        return False
    try:
        json.loads(arguments)
    except ValueError:
        return False
    return True
