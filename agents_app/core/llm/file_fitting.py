"""Fits the files in a history to what the model can take."""

from dataclasses import replace

from .profiles import Profile
from .types import CHAT, Decision, Message


def fit_files(
    messages: tuple[Message, ...], profile: Profile, endpoint: str
) -> tuple[tuple[Message, ...], list[Decision]]:
    if profile.audio and endpoint == CHAT:
        return messages, []
    fitted = tuple(_without_audio(message) if message.media else message for message in messages)
    reason = f"{profile.model} cannot hear on {endpoint}."
    return fitted, [] if fitted == messages else [Decision(action="drop_parameter", subject="audio", reason=reason)]


def _without_audio(message: Message) -> Message:
    kept = tuple(media for media in message.media if media.kind != "audio")
    if kept == message.media:
        return message
    return replace(message, media=kept, text=f"{message.text}\n[Audio was attached, which you cannot hear.]")
