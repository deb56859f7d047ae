"""The turns of a conversation, as many as a page shows, read with a fixed number of queries.

A turn's position is its number in the thread. The turns that a branch inherits come before, at 0, -1 and so on.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet, TextField
from django.db.models.functions import Cast
from django.http import Http404

from .. import access
from ..core.memory import CallStatus, references
from ..core.tools.sources import Source
from ..display import feedback
from ..models import Approval, Attachment, Observation, Run, ToolCall, citations
from ..models.journal import files_saved_by
from ..runtime.history import attachments, conversations

PAGE = 100
_MOST_WAITS = _MOST_TOOL_FILES = 50
_UNSHOWN = ("pins", "instructions")


@dataclass
class Turn:
    run: Run
    position: int
    files: list[Attachment] = field(default_factory=list)
    tool_files: list[Attachment] = field(default_factory=list)
    """What its tools returned, and what its sub-agents' code saved."""
    more_files: int = 0
    saved_files: list[Attachment] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    questions: list[Approval] = field(default_factory=list)
    """The agent's questions that are no longer open."""
    waits: list[Approval] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    """The names of the tools that are running."""
    ratings: feedback.Panel | None = None

    @property
    def is_inherited(self) -> bool:
        return self.position < 1


@dataclass
class Window:
    turns: list[Turn] = field(default_factory=list)
    has_earlier: bool = False
    hidden: int = 0
    """How many inherited turns are someone else's, whose runs the user may not see."""


def visible(user: Any, thread: str) -> QuerySet[Run]:
    return access.visible_runs(user).filter(thread=thread, turn__gt=0)


def latest(user: Any, thread: str) -> Run:
    if not (run := visible(user, thread).defer(*_UNSHOWN).order_by("turn").last()):
        raise Http404
    return run


def is_far_back(root: Run) -> bool:
    """Whether the turn is not among those that its conversation's page opens with."""
    return Run.objects.filter(thread=root.thread, turn__gte=root.turn + PAGE).exists()


def nearest(last: Run, position: int) -> int:
    """Return the position that is nearest to this one and has a turn."""
    return min(position, last.turn) if position > 0 else max(position, 1 - len(_inherited_ids(last)))


def window(user: Any, last: Run, first: int, until: int) -> Window:
    """Return the turns from position `first` to `until` of the thread whose latest run is `last`."""
    own = visible(user, last.thread).filter(turn__range=(first, until)).defer(*_UNSHOWN).order_by("turn")
    found = Window([Turn(run, run.turn) for run in own], has_earlier=first > 1)
    if first <= 1:
        _add_inherited(found, user, last, first, until)
    by_run = {turn.run.pk: turn for turn in found.turns}
    _add_files(by_run, last)
    _add_waits(by_run)
    for pk, cited in citations.cited_by([turn.run for turn in found.turns], last).items():
        by_run[pk].sources = cited
    for pk, panel in feedback.panels(user, [turn.run for turn in found.turns]).items():
        by_run[pk].ratings = panel
    return found


def _inherited_ids(last: Run) -> list[UUID]:
    threads = conversations.ancestry(last)[0][1 if last.turn > 1 else 0 :]
    return [pk for turns in reversed(threads) for pk in turns.values_list("pk", flat=True)]


def _add_inherited(found: Window, user: Any, last: Run, first: int, until: int) -> None:
    ids = _inherited_ids(last)
    positions = {pk: position for position, pk in enumerate(ids, 1 - len(ids)) if first <= position <= until}
    seen = access.visible_runs(user).defer(*_UNSHOWN).in_bulk(positions)
    found.turns[:0] = [Turn(seen[pk], position) for pk, position in positions.items() if pk in seen]
    found.has_earlier, found.hidden = first > 1 - len(ids), len(positions) - len(seen)


def _add_files(turns: dict[UUID, Turn], last: Run) -> None:
    """Find the files of the messages and of the tools' results. A result can forge a reference to someone else's."""
    returned: dict[UUID, list[UUID]] = {pk: [] for pk in turns}
    calls = ToolCall.objects.filter(run__root__in=turns, run__shadow="").alias(written=Cast("result", TextField()))
    calls = calls.filter(written__contains='"attachment":').order_by("finished_at", "position")
    for root_id, result in calls.values_list("run__root", "result"):
        returned[root_id] += _referred_to(result if isinstance(result, list) else [result])
    sent = {pk: _referred_to(turn.run.files) for pk, turn in turns.items()}
    wanted = {pk for each in (*sent.values(), *returned.values()) for pk in each}
    rows = attachments.available_to(last).in_bulk(wanted) if wanted else {}
    saved, saved_below = _saved_files(turns)
    for pk, turn in turns.items():
        turn.saved_files = saved.get(pk, [])
        turn.files = [rows[each] for each in sent[pk] if each in rows]
        made = [rows[each] for each in dict.fromkeys(returned[pk]) if each in rows and each not in sent[pk]]
        made += saved_below.get(pk, [])
        turn.tool_files, turn.more_files = made[-_MOST_TOOL_FILES:], max(len(made) - _MOST_TOOL_FILES, 0)


def _saved_files(turns: dict[UUID, Turn]) -> tuple[dict[UUID, list[Attachment]], dict[UUID, list[Attachment]]]:
    """Return, by turn, the files of its answer and the other files that its sub-agents' code saved."""
    has_files = Exists(Observation.objects.filter(step__run=OuterRef("pk"), files__isnull=False))
    children = Run.objects.filter(has_files, root__in=turns, parent__isnull=False, shadow="")
    makers = list(children.only("root", "status", "output").order_by("created_at"))
    saved = files_saved_by([*(turn.run for turn in turns.values()), *makers])
    below: dict[UUID, list[Attachment]] = {}
    for child in makers:
        shown = below.setdefault(child.root_id, [])
        shown += [file for file in saved.get(child.pk, []) if file not in (*shown, *saved.get(child.root_id, []))]
    return saved, below


def _referred_to(values: list[Any]) -> list[UUID]:
    ids = []
    for media in references(values):
        with suppress(ValueError):
            ids.append(UUID(media.attachment))
    return ids


def _add_waits(turns: dict[UUID, Turn]) -> None:
    approvals = Approval.objects.select_related("call", "run__owner")
    approvals = approvals.defer(*(f"run__{name}" for name in _UNSHOWN))
    for question in approvals.filter(run__root__in=turns, kind=Approval.Kind.QUESTION).exclude(decision=""):
        turns[question.run.root_id].questions.append(question)
    if not (unfinished := [pk for pk, turn in turns.items() if not turn.run.is_finished]):
        return
    for approval in approvals.filter(run__root__in=unfinished, decision="")[:_MOST_WAITS]:
        turns[approval.run.root_id].waits.append(approval)
    running = ToolCall.objects.filter(run__in=unfinished, status=CallStatus.RUNNING).order_by("name")
    for run_id, name in running.values_list("run", "name").distinct():
        turns[run_id].running.append(name)
