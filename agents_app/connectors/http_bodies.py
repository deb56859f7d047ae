"""Encodes a request's body as its Content-Type says."""

import re
from base64 import b64decode
from collections.abc import Mapping
from mimetypes import guess_extension
from secrets import token_hex
from typing import Any
from urllib.parse import urlencode

import httpx2

from ..core.declared.media_types import FORM, MULTIPART, essence, is_json
from ..core.declared.parameters import Parameter, file_schema
from ..core.jsonvalues import JSONObject, as_text, dumps
from .http_arguments import Call, Pairs, checked, styled
from .urls import refusal

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w-]+=[^;,]*)*;base64,", re.ASCII)


def encoded(call: Call, content_type: str) -> tuple[bytes, str]:
    """Return the body's bytes, and the Content-Type to send them with."""
    body, kind, whole = call.body, essence(content_type), call.fields.get("")
    if kind == FORM and isinstance(body, dict):
        return urlencode(_form(call)).encode(), content_type
    if kind == MULTIPART and isinstance(body, dict):
        return _multipart(body, call.fields)
    if isinstance(body, str) and not is_json(kind):
        return _file("body", body, "")[0] if _file_schema(whole) else body.encode(), content_type
    if kind in (FORM, MULTIPART) or kind.endswith("xml"):
        raise refusal("body", f"{kind} is built from {'one text' if kind.endswith('xml') else 'an object'}")
    return dumps(body).encode(), content_type


def _form(call: Call) -> Pairs:
    pairs: Pairs = []
    for name, value in call.body.items():
        field = call.fields.get(name) or Parameter.model_construct(name=name)
        is_nested = isinstance(value, dict) or (isinstance(value, list) and any(map(_is_container, value)))
        style = field.style or ("deepObject" if is_nested and field.explode is None else "form")
        written = styled(name, "" if value is None else value, style, field.explode is not False)
        if "" in call.fields:  # No key of a whole body has a parameter of its own.
            field = Parameter.model_construct(name=call.fields[""].name, sent_as=[])
        pairs += checked(field, written, call.declared) if {name, ""} & call.fields.keys() else written
    return pairs


def _multipart(body: JSONObject, fields: Mapping[str, Parameter]) -> tuple[bytes, str]:
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for name, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and (schema := _file_schema(fields.get(name))):
                stated = re.fullmatch(r"[\w.+-]+/[\w.+-]+", schema.get("contentMediaType", ""), re.ASCII)
                content, media_type = _file(name, item, stated[0] if stated else "text/plain")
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


def _file_schema(parameter: Parameter | None) -> JSONObject:
    return file_schema(parameter.json_schema) if parameter else {}


def _file(name: str, text: str, usual_type: str) -> tuple[bytes, str]:
    """Return the content and media type of a file that was given as a base64 data URL, or else as its text."""
    if not (head := _DATA_URL.match(text)):
        return text.encode(), usual_type
    try:
        return b64decode(text[head.end() :], validate=True), head[1] or usual_type
    except ValueError:
        raise refusal(name, "its data URL is not valid base64") from None
