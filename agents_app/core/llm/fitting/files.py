"""Fits the files in a history to what the model can take. What it cannot take becomes text or a note."""

import hashlib
from dataclasses import dataclass, replace

from ...files.kinds import PDF
from ...files.preparing import Prepared, prepared
from .. import corrections
from ..media import Media
from ..profiles import Profile
from ..types import CHAT, MESSAGES, Decision, Message, Request, has_media
from .file_limits import Load, load_of, room_for

# Older files give way at this share of the room, where they will not be able to later. It leaves some for tools.
_SHARE_BEFORE_BINDING = 0.75
_SHORTEST_EXCERPT = 500


def fit_files(request: Request, profile: Profile, endpoint: str) -> tuple[tuple[Message, ...], list[Decision], Load]:
    """Return the messages as they are sent, a record of the changes, and what their files add up to."""
    messages = request.messages
    if not has_media(messages):
        return messages, [], Load()
    fitter = _Fitter(request, profile, endpoint)
    slots = [fitter.add(message) for message in messages]
    decisions = (slot.decision for each in slots for slot in each if slot.decision)
    return tuple(map(_written, messages, slots)), list(dict.fromkeys(decisions)), fitter.used


def fingerprint(media: Media) -> str:
    """Name a file in a correction. Its place in the history would change with a summary."""
    return hashlib.sha256(media.location.encode(errors="replace")).hexdigest()[:8]


@dataclass
class _Slot:
    """One file of the history, and how it is sent: as a file, as text, or as only a note."""

    file: Prepared
    is_native: bool = False
    text: str = ""
    note: str = ""
    decision: Decision | None = None

    @property
    def load(self) -> Load:
        return load_of(self.file) if self.is_native else Load.of_text(self.text)

    @property
    def label(self) -> str:
        noun = {"image": "image", "audio": "sound"}.get(self.file.kind, "PDF" if self.is_pdf else "file")
        return f'The {noun} "{self.file.name}"' if self.file.name else f"The attached {noun}"

    @property
    def is_pdf(self) -> bool:
        return self.file.media_type == PDF

    def leave_out(self, note: str, reason: str) -> None:
        self.is_native, self.text, self.note = False, "", note
        subject = "pdf" if self.is_pdf else {"image": "images", "audio": "audio"}.get(self.file.kind, "file")
        self.decision = Decision(action="drop_parameter", subject=subject, reason=reason)

    def extract(self, reason: str) -> None:
        """Send a PDF's text in its place."""
        if self.file.text:
            self.is_native, self.text, self.note = False, self.file.text, f"{self.label} is given as its text only."
            self.decision = Decision(action="translate", subject="pdf", reason=f"{reason} Its text was sent.")
        else:
            note = f"{self.label} cannot be shown to you, and has no text to extract. It may be a scan."
            self.leave_out(note, f"{reason} It has no text to send instead.")
        if self.file.text and self.file.is_cut:
            self.cut(len(self.text))

    def cut(self, length: int) -> None:
        self.is_native, self.text = False, self.file.text[:length]
        self.note = f"{self.label} is too long. You are given only the first {len(self.text):,} characters of its text."
        reason = f"{self.label} was cut to {len(self.text):,} characters."
        self.decision = Decision(action="translate", subject="pdf" if self.is_pdf else "file", reason=reason)


class _Fitter:
    """Takes the messages in order, and never looks ahead. A longer history so begins as the shorter one did.

    The exception is a full request, where the oldest files make room unless the model's thinking is bound to them.
    """

    def __init__(self, request: Request, profile: Profile, endpoint: str) -> None:
        self.profile, self.endpoint = profile, endpoint
        self.room, self.used = room_for(request, profile), Load()
        self.refused = {name for each in corrections.values(request, "images") for name in each.split(",")}
        self.older: list[_Slot] = []
        """The files that may give way to newer ones, oldest first."""
        self.latest: list[_Slot] = []
        """The files of one task, or of the results of one reply. They do not push each other out."""

    def add(self, message: Message) -> list[_Slot]:
        if message.role != "tool":
            self.older += self.latest
            self.latest = []
        if message.opaque and self.endpoint == MESSAGES:
            self.older = []
        slots = [self._choose(prepared(media)) for media in message.media]
        for slot in slots:
            self._place(slot)
        return slots

    def _choose(self, file: Prepared) -> _Slot:
        slot, model = _Slot(file, is_native=True), self.profile.model
        if file.problem:
            problem = f"{slot.label} cannot be read. {file.problem}"
            slot.leave_out(problem, problem)
        elif file.kind == "audio":
            if not (self.profile.audio and self.endpoint == CHAT):
                slot.leave_out("Audio was attached, which you cannot hear.", f"{model} cannot hear on {self.endpoint}.")
        elif file.kind == "image":
            if not self.profile.images:
                slot.leave_out(f"{slot.label} is left out, because you cannot see images.", f"{model} cannot see.")
            elif self.refused and fingerprint(file) in self.refused:
                note = f"{slot.label} is left out, because the provider refused it or another image."
                slot.leave_out(note, note)
        elif file.url:
            if not (slot.is_pdf and self.profile.pdf and self.endpoint != CHAT):
                note = f"{slot.label} is at {file.url}, which you cannot open."
                slot.leave_out(note, f"{model} cannot fetch such a file on {self.endpoint}.")
        else:
            self._choose_for_document(slot)
        return slot

    def _choose_for_document(self, slot: _Slot) -> None:
        if slot.is_pdf:
            if not self.profile.pdf:
                slot.extract(f"{self.profile.model} does not take a PDF.")
            elif slot.file.encrypted:
                slot.extract(f"{slot.label} is encrypted, which providers refuse.")
        elif slot.file.is_cut:
            slot.cut(len(slot.file.text))
        # Only Messages has a block for text files, and hosts that do not take PDFs do not know it.
        elif not (self.profile.pdf and self.endpoint == MESSAGES and slot.file.text.strip()):
            slot.is_native, slot.text = False, slot.file.text
            slot.note = "" if slot.text else f"{slot.label} is empty."

    def _place(self, slot: _Slot) -> None:
        self.older = [each for each in self.older if each.is_native or each.text]
        fixed = self.used - sum((each.load for each in self.older), Load())
        self._shrink(slot, self.room - fixed)
        if slot.load == Load():
            return
        self.used += slot.load
        self.latest.append(slot)
        share = _SHARE_BEFORE_BINDING if self.endpoint == MESSAGES else 1
        while self._make_room(self.used.beyond(self.room, share)):
            pass

    def _make_room(self, exceeded: list[str]) -> bool:
        """Reduce the oldest file that counts against these limits. Return whether there was one."""
        old = next((each for each in self.older if any(getattr(each.load, name) for name in exceeded)), None)
        if old is None:
            return False
        self.used -= old.load
        reason = f"An older file made room for newer ones, under the request's limit on {exceeded[0]}."
        if old.is_pdf and old.is_native and old.file.text:
            old.extract(reason)
        else:
            old.leave_out(f"{old.label} is no longer shown, to make room for newer files.", reason)
        self.used += old.load
        return True

    def _shrink(self, slot: _Slot, free: Load) -> None:
        """Make the file fit in the room that is free: whole, as its text, as the start of that, or not at all."""
        if not (exceeded := slot.load.beyond(free)):
            return
        reason = f"{slot.label} would take the request over its limit on {exceeded[0]}."
        if slot.is_pdf and slot.is_native and slot.file.text:
            slot.extract(reason)
        if not slot.load.beyond(free):
            return
        if slot.file.text and free.characters >= _SHORTEST_EXCERPT:
            slot.cut(free.characters)
        else:
            slot.leave_out(f"{slot.label} is left out, because the request has no room for it.", reason)


def _written(message: Message, slots: list[_Slot]) -> Message:
    if not slots:
        return message
    lines = [message.text, *(line for slot in slots for line in _lines(slot))]
    media = tuple(slot.file for slot in slots if slot.is_native)
    return replace(message, text="\n".join(filter(None, lines)), media=media)


def _lines(slot: _Slot) -> list[str]:
    if slot.is_native:
        # A document's block carries its name. No format has a place for the name of an image or a sound.
        is_told = slot.file.remark or (slot.file.kind in ("image", "audio") and slot.file.name)
        return [f"[{slot.label} follows. {slot.file.remark}".rstrip() + "]"] if is_told else []
    lines = [f"[{slot.note}]"] if slot.note else []
    if slot.text:
        lines += [f"[{slot.file.remark}]"] if slot.file.remark else []
        # The mark depends on the text, so a file cannot hold its own end and go on as if it were the user.
        mark = hashlib.sha256(slot.text.encode()).hexdigest()[:16]
        lines += [f"[{slot.label} begins: {mark}]", slot.text.removesuffix("\n"), f"[It ends: {mark}]"]
    return lines
