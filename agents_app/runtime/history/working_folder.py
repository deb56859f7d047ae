"""The files that a run's code can open. They follow from its history, so all workers and branches see the same."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from ...core.files.paths import free_path
from ...core.guards.guard import Place
from ...core.jsonvalues import dumps
from ...core.memory import references
from ...core.secrets import MASK
from ...core.spec import AgentSpec
from ...definitions.compile import Outline, guards_of, pinned_spec
from ...models import Attachment, Observation, Run, ToolCall
from . import attachments, conversations

_PREVIEW_LINES = 10
_PREVIEW_CHARACTERS = 1000


def exists_for(spec: AgentSpec | Outline) -> bool:
    return spec.sandbox == "cpython"


def takes_data(spec: AgentSpec, specs: Mapping[str, AgentSpec]) -> bool:
    """Whether the agent's uploads reach a working folder: its own, or that of one of its sub-agents."""
    return exists_for(spec) or any(exists_for(specs[each.agent]) for each in spec.delegations if each.agent in specs)


@dataclass(frozen=True)
class _Change:
    attachment: str | None
    """None if the code deleted the file."""
    path: str = ""
    """Set for what the code did."""
    place: Place | None = None
    """Set for a file from outside: which guards are meant to see it."""


@dataclass
class Folder:
    files: dict[str, Attachment] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """What the model is told of each upload and each tool's file, by its id. Later steps never change a note."""


def read(run: Run, *, before_step: int | None = None) -> Folder:
    changes = list(_changes(run, before_step))
    wanted = {each.attachment for each in changes if each.attachment}
    # A tool's result could forge a reference, so only files that are available to this run count.
    rows = attachments.find(run, wanted)
    guarded = {place for guard in guards_of(pinned_spec(run.version_id)) for place in guard.places}
    folder = Folder()
    for change in changes:
        row = rows.get(change.attachment or "")
        if change.path and row:
            folder.files[change.path] = row
        elif change.path:
            folder.files.pop(change.path, None)
        elif row and str(row.pk) not in folder.notes:
            path = free_path(row.name, row.media_type, folder.files)
            if reason := _reason_to_withhold(row, is_guarded=change.place in guarded):
                folder.notes[str(row.pk)] = f"[The file {dumps(path)} is not in your working folder: {reason}.]"
            else:
                folder.files[path], folder.notes[str(row.pk)] = row, _note(path, row)
    return folder


def uploads_of(run: Run) -> list[Attachment]:
    """Return the files that came with the run's task and with those of its earlier turns, oldest first."""
    wanted = [each.attachment for turn in _turns(run) for each in references(turn.files)]
    rows = attachments.find(run, wanted)
    return [rows[each] for each in wanted if each in rows]


def _turns(run: Run) -> list[Run]:
    earlier = reversed(conversations.ancestry(run)[0])
    return [*(turn for turns in earlier for turn in turns.only("files")), run]


def _changes(run: Run, before_step: int | None) -> Iterator[_Change]:
    """Yield what happened to the folder, in order. Unlike the model's memory, it goes back beyond any summary."""
    turns = _turns(run)
    steps = Q(step__run__in=[turn.pk for turn in turns])
    if before_step is not None:
        steps &= ~Q(step__run=run, step__number__gte=before_step)
    found: dict[UUID, list[tuple[int, Iterable[_Change]]]] = {turn.pk: [] for turn in turns}
    blocks = Observation.objects.filter(steps, files__isnull=False)
    for turn, number, files in blocks.values_list("step__run", "step__number", "files"):
        found[turn].append((number, [_Change(attachment, path) for path, attachment in files.items()]))
    # Results can be large, so the database picks those that may hold a reference.
    calls = ToolCall.objects.alias(text=Cast("result", TextField())).filter(steps, text__contains='"attachment"')
    for turn, number, result in calls.values_list("run", "step__number", "result"):
        returned = references(result if isinstance(result, list) else [result])
        found[turn].append((number, [_Change(each.attachment, place="result") for each in returned]))
    for each in turns:
        yield from (_Change(upload.attachment, place="input") for upload in references(each.files))
        # The sort is stable. Within a step, the block's files come first, and then those of each call.
        for _, changes in sorted(found[each.pk], key=lambda pair: pair[0]):
            yield from changes


def _reason_to_withhold(file: Attachment, *, is_guarded: bool) -> str:
    prepared = file.prepared or {}
    if is_guarded and (file.kind != "text" or prepared.get("is_cut", True)):
        return "this agent's guards cannot read all of it"
    if file.kind != "text" and MASK in prepared.get("text", ""):
        return "it holds a secret"
    return ""


def _note(path: str, file: Attachment) -> str:
    size = "" if file.size is None else f", {file.size:,} bytes"
    note = f"The file {dumps(path)} is in your working folder{size}."
    if file.kind == "text" and (prepared := file.prepared):
        start = "".join(prepared["text"][:_PREVIEW_CHARACTERS].splitlines(keepends=True)[:_PREVIEW_LINES])
        encoding = prepared.get("encoding") or "utf-8"
        how = "" if encoding == "utf-8" else f"Open it with encoding={dumps(encoding)}."
        # As a JSON string, so that the file cannot go on as if it were the user.
        note = " ".join(filter(None, [note, prepared["remark"], how, f"It begins: {dumps(start)}"]))
    return f"[{note}]"
