"""Turns the content of a server's reply into a tool's result."""

import base64
import json
import zlib
from contextlib import suppress
from itertools import groupby
from typing import Any

from ...core.errors import ToolError
from ...core.jsonvalues import JSONObject, as_text, dumps, map_text
from ...core.llm.types import Media
from ...core.secrets import redact

_LINK_KEYS = ("uri", "name", "title", "description", "mimeType", "size")
_SHORTEST_REPLACED = 64
_PNG = b"\x89PNG\r\n\x1a\n"


def result_of(reply: JSONObject, secrets: list[str]) -> Any:
    """Return the reply's one value, or a list of its texts and files in order, and then its structured content.

    Raise ToolError if the server says that the call failed.
    """
    given = reply.get("content") or []
    parts = [_read(block) for block in (given if isinstance(given, list) else [given])]
    data = []
    if (structured := reply.get("structuredContent")) is not None:
        parts = _without_repeats(parts, structured)
        # Some servers repeat a file here, where a model would read it as a very long word.
        files = {part.data for part in parts if isinstance(part, Media) and len(part.data) >= _SHORTEST_REPLACED}
        data = [map_text(_unwrapped(structured), lambda text: "[the attached file]" if text in files else text)]
    values = [_masked(value, secrets) for value in (*_with_texts_joined(parts), *data)]
    if reply.get("isError"):
        lines = [f"[A file: {each.media_type}]" if isinstance(each, Media) else as_text(each) for each in values]
        raise ToolError("\n".join(lines) or "The tool failed.")
    if len(values) > 1:
        return values
    return values[0] if values else ""


def _read(block: Any) -> str | Media:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return Media(media_type=str(block.get("mimeType") or f"{kind}/*"), data=data)
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[Resource {resource.get('uri', '')}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data)} as resource}:
            media_type = str(resource.get("mimeType") or "application/octet-stream")
            return Media(media_type=media_type, data=data, name=str(resource.get("uri", "")))
        case {"type": "resource_link"}:
            return f"[Link to a resource: {dumps({key: block[key] for key in _LINK_KEYS if block.get(key)})}]"
    return as_text(block)


def _unwrapped(structured: Any) -> Any:
    """Unwrap {"result": x}. Servers wrap other values like this, because MCP used to allow only objects."""
    return structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured


def _without_repeats(parts: list[str | Media], structured: Any) -> list[str | Media]:
    """Drop each text that is only the structured content, one of its values, or an item of a wrapped list."""
    inner = _unwrapped(structured)
    values = [structured, inner]
    if isinstance(inner, dict | list):
        values += inner.values() if isinstance(inner, dict) else inner
    said = {_canonical(as_text(value)) for value in values}
    return [part for part in parts if isinstance(part, Media) or _canonical(part) not in said]


def _canonical(text: str) -> str:
    """Return one spelling of any JSON text, whatever its spacing and order of keys. Other text stays as it is."""
    try:
        return json.dumps(json.loads(text, parse_float=_number), sort_keys=True)
    except (ValueError, RecursionError):
        return text


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _with_texts_joined(parts: list[str | Media]) -> list[str | Media]:
    joined: list[str | Media] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(group)
        joined += ["\n".join(map(str, alike))] if is_text else alike
    return list(filter(None, joined))


def _masked(value: Any, secrets: list[str]) -> Any:
    if not isinstance(value, Media):
        return redact(value, secrets)
    try:
        content = _without_broken_metadata(base64.b64decode(value.data))
    except ValueError:
        return "[A file whose data is not base64]"
    with suppress(UnicodeDecodeError):
        content = redact(content.decode(), secrets).encode()
    return Media.from_bytes(content, redact(value.media_type, secrets), name=redact(value.name, secrets))


def _without_broken_metadata(content: bytes) -> bytes:
    """Drop a PNG's optional chunks whose checksum is wrong. Browsers skip them, but Pillow refuses the whole image."""
    if not content.startswith(_PNG):
        return content
    kept, at = bytearray(_PNG), len(_PNG)
    while chunk := content[at : at + 12 + int.from_bytes(content[at : at + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
        at += len(chunk)
    return bytes(kept)
