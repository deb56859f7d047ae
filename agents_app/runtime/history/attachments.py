"""Images and audio, kept in Django's storage. The history holds only references."""

import base64
import binascii
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.core.files.base import ContentFile
from django.db.models import QuerySet
from xtractmime import extract_mime

from ...core.errors import InvalidRequest
from ...core.jsonvalues import JSONObject
from ...core.llm.types import Media, Message
from ...models import Attachment, Run
from ..infra.db import despite_outage, release_connections
from . import conversations

MAX_BYTES = 20_000_000
MAX_FILES = 10
# The accepted types, by the names that browsers' content sniffing gives them.
_MEDIA_TYPES: dict[bytes | None, str] = {
    b"image/png": "image/png",
    b"image/jpeg": "image/jpeg",
    b"image/gif": "image/gif",
    b"image/webp": "image/webp",
    b"audio/wave": "audio/wav",
    b"audio/mpeg": "audio/mpeg",
}
# The start of an MPEG audio frame. The library's own test misses some MP3s, such as those with a free bit rate.
_MPEG_FRAME = (b"\xff\xe0", b"\xff\xe0", None, b"audio/mpeg")


def read(file: Any) -> tuple[str, bytes]:
    """Return the media type and the content of bytes, an open file or a Media.

    The type comes from the content. Trusting the stated one would let an upload be served as a page of this site.
    """
    content = _content(file)
    if not isinstance(content, bytes) or len(content) > MAX_BYTES:
        raise InvalidRequest(
            f"A file must be bytes, an open binary file or a Media, of at most {MAX_BYTES // 10**6} MB."
        )
    if kind := _MEDIA_TYPES.get(extract_mime(content, no_sniff=True, extra_types=(_MPEG_FRAME,))):
        return kind, content
    raise InvalidRequest("A file must be a PNG, JPEG, GIF or WebP image, or WAV or MP3 audio.")


def _content(file: Any) -> Any:
    if not isinstance(file, Media):
        return file.read(MAX_BYTES + 1) if hasattr(file, "read") else file
    try:
        return base64.b64decode(file.data)
    except binascii.Error:
        raise InvalidRequest("The data of a Media must be base64.") from None


def read_all(files: Any) -> list[tuple[str, bytes]]:
    if len(files := list(files or ())) > MAX_FILES:
        raise InvalidRequest(f"A task may have at most {MAX_FILES} files.")
    return list(map(read, files))


@contextmanager
def uploaded(run_id: UUID, files: list[tuple[str, bytes]]) -> Iterator[list[Attachment]]:
    """Put the files in storage, and yield their rows for the block to save. Delete the files if the block fails.

    Storage can be slow, so it must not be written inside a transaction of ours.
    """
    rows: list[Attachment] = []
    try:
        for media_type, content in files:
            release_connections()
            row = Attachment(run_id=run_id, media_type=media_type)
            row.file.save(str(row.pk), ContentFile(content), save=False)
            rows.append(row)
        yield rows
    except BaseException:
        for row in rows:
            row.file.delete(save=False)
        raise


def reference(attachment: Attachment) -> JSONObject:
    """Return the JSON that the history holds in the file's place."""
    return {"attachment": str(attachment.pk), "media_type": attachment.media_type}


def available_to(run: Run) -> QuerySet[Attachment]:
    """Return the files of the run's tree, of its earlier turns and of the runs that it was branched from."""
    before, origins = conversations.ancestry(run)
    earlier = [pk for turns in before for pk in turns.values_list("pk", flat=True)]
    return Attachment.objects.filter(run__root__in=[*earlier, *(each.root_id for each in (run, *origins))])


def with_file_contents(run: Run, messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return the messages with their attachments loaded.

    A tool's result could forge a reference, so only files that are available to this run are loaded.
    """
    wanted = {media.attachment for message in messages for media in message.media if media.attachment}
    if not wanted:
        return messages
    rows = despite_outage(lambda: [each for each in available_to(run) if str(each.pk) in wanted])
    release_connections()
    found = {str(each.pk): _media(each) for each in rows}
    return tuple(_with_content(message, found) for message in messages)


def _with_content(message: Message, found: dict[str, Media | None]) -> Message:
    media = [found.get(each.attachment) if each.attachment else each for each in message.media]
    note = "" if all(media) else "\n[A file was attached, which is not available.]"
    return replace(message, text=message.text + note, media=tuple(filter(None, media)))


def _media(attachment: Attachment) -> Media | None:
    try:
        with attachment.file.open("rb") as file:
            return Media.from_bytes(file.read(), attachment.media_type)
    except FileNotFoundError:  # Skip a lost file, or it would fail every later run on its thread.
        return None
