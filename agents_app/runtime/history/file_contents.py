"""Puts the attached files into the messages of a request, in place of their references."""

import base64
from dataclasses import replace

from ...core.files.kinds import PDF
from ...core.files.preparing import Prepared
from ...core.llm.types import Media, Message
from ...definitions.compile import pinned_spec
from ...models import Attachment, Run
from ..infra.db import despite_outage, release_connections
from . import attachments, working_folder


def with_file_contents(run: Run, messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return the messages with their attachments loaded. An agent with a working folder is only told of data files.

    A tool's result could forge a reference, so only files that are available to this run are loaded.
    """
    wanted = {media.attachment for each in messages if each.media for media in each.media if media.attachment}
    if not wanted:
        return messages
    rows = despite_outage(lambda: attachments.find(run, wanted))
    notes = despite_outage(lambda: _notes(run))
    release_connections()
    left_to_code = {pk for pk, row in rows.items() if pk in notes and not _is_seen_or_heard(row)}
    found = {pk: _media(row) for pk, row in rows.items() if pk not in left_to_code}
    return tuple(_with_content(each, found, notes, left_to_code) if each.media else each for each in messages)


def _notes(run: Run) -> dict[str, str]:
    return working_folder.read(run).notes if working_folder.exists_for(pinned_spec(run.version_id)) else {}


def _is_seen_or_heard(file: Attachment) -> bool:
    return file.kind in ("image", "audio") or file.media_type == PDF


def _with_content(
    message: Message, found: dict[str, Media | None], notes: dict[str, str], left_to_code: set[str]
) -> Message:
    sent = [each for each in message.media if each.attachment not in left_to_code]
    media = [found.get(each.attachment) if each.attachment else each for each in sent]
    lines = [message.text, *(notes[each.attachment] for each in message.media if each.attachment in notes)]
    if not all(media):
        lines.append("[A file was attached, which is not available.]")
    return replace(message, text="\n".join(lines), media=tuple(filter(None, media)))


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
