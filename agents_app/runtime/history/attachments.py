"""Attached files, kept in Django's storage with the form in which models get them. The history holds references."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.core.files.base import ContentFile
from django.db.models import QuerySet

from ... import conf
from ...core.errors import InvalidRequest
from ...core.files import kinds
from ...core.files.preparing import MAX_BYTES, MAX_CHARACTERS, Prepared, content_of, prepare
from ...core.jsonvalues import JSONObject
from ...core.llm.types import Media, Message
from ...models import Attachment, Run
from ..infra.db import despite_outage, release_connections
from . import conversations

MAX_FILES = 10
_STORED_FIELDS = ("media_type", "text", "is_cut", "pixels", "pages", "encrypted", "remark", "problem")


class BadFile(InvalidRequest):
    """Its message is about the file alone, so whoever sent the file may read it."""


@dataclass(frozen=True)
class Upload:
    """A file as it came."""

    media_type: str
    content: bytes
    name: str


def read(file: Any) -> Upload:
    """Read bytes, an open file or a Media. The type comes from the content."""
    content, stated = _content(file), getattr(file, "name", "")
    if not isinstance(content, bytes) or len(content) > MAX_BYTES:
        raise InvalidRequest(
            f"A file must be bytes, an open binary file or a Media, of at most {MAX_BYTES // 10**6} MB."
        )
    name = kinds.plain_name(os.fspath(stated) if isinstance(stated, os.PathLike) else stated)
    return Upload(kinds.media_type_of(content, name), content, name)


def _content(file: Any) -> Any:
    if not isinstance(file, Media):
        return file.read(MAX_BYTES + 1) if hasattr(file, "read") else file
    if file.is_remote and not file.data:
        raise InvalidRequest("A Media with only a URL cannot be stored. Give its content.")
    try:
        return content_of(file)
    except ValueError:
        raise InvalidRequest("The data of a Media must be base64.") from None


def read_all(files: Any) -> list[Upload]:
    if len(files := list(files or ())) > MAX_FILES:
        raise InvalidRequest(f"A task may have at most {MAX_FILES} files.")
    return list(map(read, files))


def checked(uploads: list[Upload]) -> list[tuple[Upload, Prepared]]:
    """Prepare a task's files, and refuse the task if one cannot be read in full. Its sender can still mend it."""
    files = []
    for number, upload in enumerate(uploads, 1):
        release_connections()
        prepared = prepare(upload.content, upload.name)
        problem = prepared.problem
        if prepared.kind == "text" and prepared.is_cut:
            problem = f"It has more than {MAX_CHARACTERS:,} characters. Send only the part that matters."
        if problem:
            label = f'The file "{upload.name}"' if upload.name else f"File {number}"
            raise BadFile(f"{label} was refused. {problem}")
        files.append((upload, prepared))
    return files


def from_tool(media: Media) -> tuple[Upload, Prepared]:
    """Prepare a tool's file, with secrets masked in its text. One that cannot be read is kept, with the reason."""
    redact = conf.secrets().redact
    upload = read(replace(media, name=redact(media.name)))
    prepared = prepare(upload.content, upload.name)
    masked = redact(prepared.text)
    if prepared.kind == "text" and masked != prepared.text:
        upload = replace(upload, content=masked.encode())
    return upload, replace(prepared, text=masked)


@contextmanager
def uploaded(run_id: UUID, files: list[tuple[Upload, Prepared]]) -> Iterator[list[Attachment]]:
    """Put the files in storage, and yield their rows for the block to save. Delete the files if the block fails.

    Storage can be slow, so it must not be written inside a transaction of ours.
    """
    rows: list[Attachment] = []
    try:
        for upload, prepared in files:
            release_connections()
            stored = {name: getattr(prepared, name) for name in _STORED_FIELDS}
            row = Attachment(run_id=run_id, media_type=upload.media_type, name=upload.name, prepared=stored)
            row.file.save(str(row.pk), ContentFile(upload.content), save=False)
            rows.append(row)
            if prepared.kind == "image" and prepared.data and (copy := content_of(prepared)) != upload.content:
                row.resized.save(f"{row.pk}-resized", ContentFile(copy), save=False)
        yield rows
    except BaseException:
        for row in rows:
            row.delete_files()
        raise


def reference(attachment: Attachment) -> JSONObject:
    """Return the JSON that the history holds in the file's place."""
    return {"attachment": str(attachment.pk), "media_type": attachment.media_type}


def available_to(run: Run) -> QuerySet[Attachment]:
    """Return the files of the run's tree, of its earlier turns and of the runs that it was branched from."""
    before, origins = conversations.ancestry(run)
    earlier = [pk for turns in before for pk in turns.values_list("pk", flat=True)]
    return Attachment.objects.filter(run__root__in=[*earlier, *(each.root_id for each in (run, *origins))])


def of_tasks(turns: list[Run]) -> dict[UUID, list[Attachment]]:
    """Return the files that came with each turn's task. A branch refers to the files of its original."""
    wanted = {turn.pk: [UUID(each["attachment"]) for each in turn.files] for turn in turns}
    found = Attachment.objects.in_bulk([pk for pks in wanted.values() for pk in pks])
    return {turn: [found[pk] for pk in pks if pk in found] for turn, pks in wanted.items()}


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
    prepared = Prepared(name=attachment.name, **attachment.prepared) if attachment.prepared else None
    if prepared and (prepared.problem or prepared.kind == "text"):
        return prepared
    try:
        with (attachment.resized or attachment.file).open("rb") as file:
            data = base64.b64encode(file.read()).decode()
    except FileNotFoundError:  # Skip a lost file, or it would fail every later run on its thread.
        return None
    # A file that an earlier release stored has no prepared form. It gets one when the request is fitted.
    return replace(prepared or Media(media_type=attachment.media_type), data=data)
