"""Passes a file's name and text through guards, before the file is stored."""

from dataclasses import replace

from ...core.files import kinds
from ...core.files.preparing import Prepared
from ...core.guards.checker import Checker, is_text
from ...core.guards.guard import Blocked, Place
from ...models import Attachment
from .attachments import Upload

File = tuple[Upload, Prepared]


def check_file(checker: Checker, file: File, tool: str = "") -> File:
    """Return the file to store, or raise Blocked. It is a task's file, or else the result of `tool`."""
    upload, prepared = file
    place: Place = "result" if tool else "input"
    name = upload.name and kinds.plain_name(checker.check(place, tool or "file name", upload.name, is_text))
    text = prepared.text and checker.check(place, tool or "file", prepared.text, is_text)
    # The guards have not seen the rest of a file that is cut, so it must not be kept.
    if text == prepared.text and not (prepared.is_cut and checker.covers(place)):
        return replace(upload, name=name), replace(prepared, name=name)
    if prepared.kind != "text":  # A PDF cannot be edited, so its text takes its place.
        name = name and kinds.plain_name(f"{name}.txt")
    media_type = prepared.media_type if prepared.kind == "text" else "text/plain"
    changed = Prepared(media_type=media_type, name=name, text=text, is_cut=prepared.is_cut)
    return Upload(media_type, text.encode(), name), changed


def check_passed_on(checker: Checker, file: Attachment) -> None:
    """Raise Blocked unless a sub-agent's input guards leave its parent's file as it is. The two share one copy."""
    for subject, text in (("file name", file.name), ("file", (file.prepared or {}).get("text", ""))):
        if checker.check_text(subject, text) != text:
            raise Blocked("The sub-agent's input guards would change an attached file. Its parent needs them too.")
