"""Encodes a request's body as its Content-Type says."""

from base64 import b64decode
from collections.abc import Mapping
from mimetypes import guess_extension
from secrets import token_hex
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode

import httpx2

from ..core.declared.media_types import FORM, MULTIPART, essence, is_json
from ..core.declared.parameters import Parameter
from ..core.jsonvalues import JSONObject, as_text, dumps
from .http_arguments import Pairs, styled
from .urls import refusal


def encoded(body: Any, content_type: str, fields: Mapping[str, Parameter]) -> tuple[bytes, str]:
    """Return the body's bytes, and the Content-Type to send them with."""
    kind = essence(content_type)
    if kind in (FORM, MULTIPART) and isinstance(body, dict):
        return (urlencode(_form(body, fields)).encode(), content_type) if kind == FORM else _multipart(body, fields)
    if isinstance(body, str) and not is_json(kind):
        return _file("body", body)[0] if _is_binary(fields.get("")) else body.encode(), content_type
    if kind in (FORM, MULTIPART):
        raise refusal("body", "a form takes an object")
    return dumps(body).encode(), content_type


def _form(body: JSONObject, fields: Mapping[str, Parameter]) -> Pairs:
    pairs: Pairs = []
    for name, value in body.items():
        field = fields.get(name) or Parameter.model_construct(name=name)
        is_nested = isinstance(value, dict) or (isinstance(value, list) and any(map(_is_container, value)))
        style = field.style or ("deepObject" if is_nested and field.explode is None else "form")
        written = styled(name, "" if value is None else value, style, field.explode is not False)
        if posing := [key for key, _ in written if key != name and key in fields]:
            raise refusal(field.name, f'"{posing[0]}" is an argument of its own')
        pairs += written
    return pairs


def _multipart(body: JSONObject, fields: Mapping[str, Parameter]) -> tuple[bytes, str]:
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for name, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and _is_binary(fields.get(name)):
                content, media_type = _file(name, item)
                parts.append((name, (f"{name}{guess_extension(media_type) or ''}", content, media_type)))
            elif item is not None:
                parts.append(
                    (name, (None, as_text(item).encode(), "application/json" if _is_container(item) else None))
                )
    boundary = token_hex(16)
    content_type = f"{MULTIPART}; boundary={boundary}"
    content = httpx2.Request("POST", "/", files=parts, headers={"Content-Type": content_type}).read()
    return content or f"--{boundary}--\r\n".encode(), content_type


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list)


def _is_binary(parameter: Parameter | None) -> bool:
    schema = parameter.json_schema if parameter else {}
    return any(isinstance(each, dict) and each.get("format") == "binary" for each in (schema, schema.get("items")))


def _file(name: str, text: str) -> tuple[bytes, str]:
    """Return the content and media type of a file that was given as a data URL, or else as its text."""
    if not text.startswith("data:"):
        return text.encode(), "text/plain"
    head, comma, data = text.removeprefix("data:").partition(",")
    try:
        content = b64decode(data, validate=True) if head.endswith(";base64") else unquote_to_bytes(data)
    except ValueError:
        raise refusal(name, "its data URL is not valid base64") from None
    if not (comma and head.isascii() and head.isprintable()):
        raise refusal(name, "write a data URL as data:image/png;base64,...")
    return content, essence(head) or "text/plain"
