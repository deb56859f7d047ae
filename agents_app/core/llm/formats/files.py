"""How each format writes a file."""

from ...jsonvalues import JSONObject
from ..media import Media


def chat_part(media: Media) -> JSONObject:
    if media.kind == "audio":
        kind = "mp3" if media.media_type in ("audio/mpeg", "audio/mp3") else "wav"
        return {"type": "input_audio", "input_audio": {"data": media.data, "format": kind}}
    return {"type": "image_url", "image_url": {"url": media.location}}


def responses_part(media: Media) -> JSONObject:
    return {"type": "input_image", "image_url": media.location, "detail": "auto"}


def messages_block(media: Media) -> JSONObject:
    if media.url:
        return {"type": "image", "source": {"type": "url", "url": media.url}}
    return {"type": "image", "source": {"type": "base64", "media_type": media.media_type, "data": media.data}}
