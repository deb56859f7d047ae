"""How each format writes a file. All three take the same parts from a tool as from a user."""

from ...files.kinds import PDF
from ...files.preparing import prepared
from ...jsonvalues import JSONObject
from ..media import Media


def chat_part(media: Media) -> JSONObject:
    if media.kind == "audio":
        kind = "mp3" if media.media_type in ("audio/mpeg", "audio/mp3") else "wav"
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": kind}}
    if media.media_type == PDF:
        return {"type": "file", "file": _openai_pdf(media)}
    return {"type": "image_url", "image_url": {"url": media.location}}


def responses_part(media: Media) -> JSONObject:
    if media.media_type == PDF:
        return {"type": "input_file", **({"file_url": media.url} if media.url else _openai_pdf(media))}
    return {"type": "input_image", "image_url": media.location, "detail": "auto"}


def messages_block(media: Media) -> JSONObject:
    if media.url:
        source = {"type": "url", "url": media.url}
    elif media.kind == "text":
        source = {"type": "text", "media_type": "text/plain", "data": prepared(media).text}
    else:
        source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if media.kind == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": media.name} if media.name else {})}


def _openai_pdf(media: Media) -> JSONObject:
    # OpenAI needs a name, and judges the file by its ending.
    stem = media.name[:-4] if media.name.lower().endswith(".pdf") else media.name
    return {"filename": f"{stem or 'document'}.pdf", "file_data": media.location}
