"""Attached files, kept in Django's storage with the form in which models get them. The history holds references."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.core.files.base import ContentFile
from django.db.models import Q, QuerySet

from ... import conf
from ...core.errors import InvalidRequest
from ...core.files import kinds
from ...core.files.preparing import MAX_BYTES, MAX_CHARACTERS, Prepared, content_of, decode, prepare
from ...core.jsonvalues import JSONObject
from ...core.llm.types import Media
from ...core.memory import references
from ...models import Attachment, Run
from ..infra.db import release_connections
from . import conversations

MAX_FILES = 10
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STORED_FIELDS = ("media_type", "text", "is_cut", "encoding", "pixels", "pages", "encrypted", "remark", "problem")
_KEPT_CHARACTERS = 2000
_SAVE_AS = "Save any other spreadsheet, such as an .xls file, as XLSX without a password or as CSV in UTF-8."
_UNGUARDED = f"This agent's guards must read it. Send text, such as CSV, of at most {MAX_CHARACTERS:,} characters."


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


def checked(
    uploads: list[Upload], *, takes_data: bool = False, is_guarded: bool = False
) -> list[tuple[Upload, Prepared]]:
    """Prepare a task's files, and refuse the task if one cannot be read in full. Its sender can still mend it.

    With `takes_data`, code will read the files, so they need not suit a model.
    """
    files = []
    for number, upload in enumerate(uploads, 1):
        release_connections()
        prepared = prepare(upload.content, upload.name)
        problem, is_long = prepared.problem, prepared.kind == "text" and prepared.is_cut
        if is_long:
            problem = f"It has more than {MAX_CHARACTERS:,} characters. Send only the part that matters."
        if takes_data and (is_long or upload.media_type in kinds.DATA):
            problem = _UNGUARDED if is_guarded else ""
            prepared = replace(prepared, text=prepared.text[:_KEPT_CHARACTERS], problem=kinds.FOR_CODE)
        elif takes_data and upload.media_type == kinds.UNKNOWN:
            problem = f"A file must be an XLSX workbook, a Parquet file, {kinds.ACCEPTED}. {_SAVE_AS}"
        if problem:
            label = f'The file "{upload.name}"' if upload.name else f"File {number}"
            raise BadFile(f"{label} was refused. {problem}")
        files.append((upload, prepared))
    return files


def from_tool(media: Media) -> tuple[Upload, Prepared]:
    """Prepare a tool's file, with secrets masked in its text. One that cannot be read is kept, with the reason."""
    redact = conf.secrets().redact
    upload = masked(read(replace(media, name=redact(media.name))))
    prepared = prepare(upload.content, upload.name)
    return upload, replace(prepared, text=redact(prepared.text))


def masked(upload: Upload) -> Upload:
    """Mask the secrets in a text file. A file without any keeps its bytes."""
    if not (upload.content and upload.media_type.startswith("text/")):
        return upload
    text = decode(upload.content)[0]
    redacted = conf.secrets().redact(text)
    return upload if redacted == text else replace(upload, content=redacted.encode(errors="replace"))


@contextmanager
def uploaded(run_id: UUID, files: Sequence[tuple[Upload, Prepared | None]]) -> Iterator[list[Attachment]]:
    """Put the files in storage, and yield their rows for the block to save. Delete the files if the block fails.

    Storage can be slow, so it must not be written inside a transaction of ours.
    """
    rows: list[Attachment] = []
    try:
        for upload, prepared in files:
            release_connections()
            stored = prepared and {name: getattr(prepared, name) for name in _STORED_FIELDS}
            row = Attachment(run_id=run_id, media_type=upload.media_type, name=upload.name, prepared=stored)
            row.size = len(upload.content)
            row.file.save(str(row.pk), ContentFile(upload.content), save=False)
            rows.append(row)
            copy = content_of(prepared) if prepared and prepared.kind == "image" else b""
            if copy and copy != upload.content:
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
    """Return the files of the run's tree, of its earlier turns and of the runs that it was branched from.

    A sub-agent also has the files that came with its task, which may be from its parent's earlier turns.
    """
    before, origins = conversations.ancestry(run)
    earlier = [pk for turns in before for pk in turns.values_list("pk", flat=True)]
    trees = [*earlier, *(each.root_id for each in (run, *origins))]
    given = [each.attachment for each in references(run.files)] if run.parent_id or origins else []
    return Attachment.objects.filter(Q(run__in=Run.objects.filter(root__in=trees)) | Q(pk__in=given))


def find(run: Run, ids: Iterable[str]) -> dict[str, Attachment]:
    """Return those of these files that are available to the run. An id may be any text."""
    wanted = [each for each in ids if _ID.fullmatch(each)]
    return {str(each.pk): each for each in available_to(run).filter(pk__in=wanted)} if wanted else {}


def of_tasks(turns: list[Run]) -> dict[UUID, list[Attachment]]:
    """Return the files that came with each turn's task. A branch refers to the files of its original."""
    wanted = {turn.pk: [UUID(each["attachment"]) for each in turn.files] for turn in turns}
    found = Attachment.objects.in_bulk([pk for pks in wanted.values() for pk in pks])
    return {turn: [found[pk] for pk in pks if pk in found] for turn, pks in wanted.items()}
