"""The one place that decides what a customer sees. It reads a conversation's rows, and returns exchanges."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext

from ..core.errors import AgentsError
from ..core.files.kinds import plain_name
from ..core.guards.guard import any_covers
from ..core.jsonvalues import as_text
from ..core.memory import CallStatus, references
from ..core.tools.sources import Source
from ..core.tools.tool import status_line_of
from ..definitions.compile import agent_class, guards_of, pinned_spec
from ..models import Approval, Attachment, Feedback, Run, ToolCall
from ..models.citations import cited_by
from ..models.journal import files_saved_by
from . import drafts, wording
from .types import Citation, Exchange, File, Reply, State

_CALLS_CONSIDERED = 20


def exchanges(turns: QuerySet[Run]) -> list[Exchange]:
    """Project some turns of one thread. They must include each unfinished turn before the last of them."""
    if not (roots := list(turns.order_by("turn").defer("pins", "instructions", "context"))):
        return []
    waits: dict[UUID, list[Approval]] = defaultdict(list)
    relevant = Approval.objects.filter(Q(decision="") | Q(message_key__gt=""), run__root__in=roots)
    relevant = relevant.annotate(tree=F("run__root"))
    for approval in relevant.select_related("call").order_by("decided_at", "created_at", "call__position"):
        waits[approval.tree].append(approval)
    files, sources = _files(roots), cited_by(roots, roots[-1])
    saved = _saved_files(roots)
    scores = dict(Feedback.objects.filter(run__in=roots, rater=Feedback.CUSTOMER).values_list("run", "score"))
    found: list[Exchange] = []
    ahead: Reply | None = None
    for root in roots:
        answered = [each for each in waits[root.pk] if each.decision]
        if root.is_finished:
            reply = replace(_ending(root, sources.get(root.pk, [])), score=scores.get(root.pk))
            reply = replace(reply, files=saved.get(root.pk, ()))
        elif ahead:
            reply = _behind(ahead)
        else:
            since = answered[-1].decided_at if answered else None
            reply = ahead = _progress(root, [each for each in waits[root.pk] if not each.decision], since)
        found += _split(root, files.get(root.pk, ()), answered, reply)
    return found


def open_question(turns: QuerySet[Run]) -> Approval | None:
    """Return the question that the customer is shown, of those that wait for an answer."""
    asked = Approval.objects.filter(run__root__in=turns.filter(finished_at=None), kind=Approval.Kind.QUESTION)
    return asked.filter(decision="").order_by("created_at", "call__position").first()


def with_draft(exchange: Exchange, draft: str, markers: Collection[str]) -> Exchange:
    """Put the showable part of a draft in a reply that is being worked on."""
    if exchange.reply.state != State.WORKING:
        return exchange
    text = drafts.numbered(draft, markers)[0]
    return replace(exchange, reply=Reply(state=State.WORKING, text=text)) if text else exchange


def _files(roots: list[Run]) -> dict[UUID, tuple[File, ...]]:
    """Return the files that the customer sent, and not those that tools returned."""
    sent = {root.pk: [UUID(each.attachment) for each in references(root.files)] for root in roots}
    rows = Attachment.objects.only("name", "media_type").in_bulk([pk for own in sent.values() for pk in own])
    shown = {pk: File(id=pk, name=row.name, media_type=row.media_type) for pk, row in rows.items()}
    return {run: tuple(shown[pk] for pk in own if pk in shown) for run, own in sent.items()}


def _saved_files(roots: list[Run]) -> dict[UUID, tuple[File, ...]]:
    """Return the files that go with each answer. A sub-agent's file is among them only if the answer names it."""
    answered = [root for root in roots if root.status == Run.Status.SUCCEEDED]
    saved = files_saved_by(answered)
    return {
        root.pk: tuple(File(id=row.pk, name=plain_name(row.name), media_type=row.media_type) for row in saved[root.pk])
        for root in answered
        if root.pk in saved and _may_show_files(root)
    }


def _may_show_files(root: Run) -> bool:
    """Answer guards do not read files, so a file would be a way around them."""
    try:
        return not any_covers(guards_of(pinned_spec(root.version_id)), "answer")
    except AgentsError:  # During a deploy, this process may lack a guard's code.
        return False


def _split(root: Run, files: tuple[File, ...], answered: list[Approval], last: Reply) -> list[Exchange]:
    """Cut a turn at each question that the customer has answered."""
    replies = [*(Reply(state=State.ASKED, text=_question(each)) for each in answered), last]
    return [
        Exchange(id=root.pk, key=root.message_key, run=root.pk, text=root.task, files=files, reply=replies[0]),
        *(
            Exchange(
                id=each.pk, key=each.message_key, run=root.pk, text=as_text(each.call.result), files=(), reply=reply
            )
            for each, reply in zip(answered, replies[1:], strict=True)
        ),
    ]


def _ending(root: Run, cited: list[Source]) -> Reply:
    if root.status == Run.Status.CANCELLED:
        return Reply(state=State.STOPPED, notice=str(wording.STOPPED))
    if root.status == Run.Status.FAILED:
        kind = wording.kind_of(root.error_code)
        return Reply(state=State.FAILED, notice=str(wording.FAILURES[kind]), error=kind)
    by_marker = {source.marker: source for source in cited}
    text, marked = drafts.numbered(as_text(root.output), by_marker)
    # Sources that the answer only links to come last, so that a draft and its answer number the others alike.
    ordered = (by_marker[marker] for marker in dict.fromkeys([*marked, *by_marker]))
    citations = (Citation(number=n, title=each.title, url=each.link) for n, each in enumerate(ordered, 1))
    return Reply(state=State.ANSWERED, text=text, sources=tuple(citations))


def _progress(root: Run, waiting: list[Approval], since: datetime | None) -> Reply:
    if question := next((each for each in waiting if each.kind == Approval.Kind.QUESTION), None):
        return Reply(state=State.ASKING, text=_question(question))
    if waiting:
        return Reply(state=State.WAITING, notice=str(wording.WAITING))
    return Reply(state=State.WORKING, notice=_status_line(root, since or root.created_at))


def _behind(ahead: Reply) -> Reply:
    """Return the reply of a turn that cannot begin before an earlier one has ended."""
    if ahead.state == State.ASKING:
        return Reply(state=State.WAITING, notice=wording.ANSWER_FIRST % {"question": ahead.text})
    return ahead if ahead.state == State.WAITING else Reply(state=State.WORKING)


def _question(approval: Approval) -> str:
    return drafts.numbered(as_text(approval.call.effective_arguments.get("question", "")), ())[0]


def _status_line(root: Run, since: datetime) -> str:
    """Return the line of a running call. Else keep that of the last call, which may have been too quick to read."""
    started = ToolCall.objects.filter(run__root=root, started_at__gte=since).order_by("-started_at", "-position")
    calls = list(started.values_list("run__version", "name", "status")[:_CALLS_CONSIDERED])
    for version, name, _ in [*(call for call in calls if call[2] == CallStatus.RUNNING), *calls[:1]]:
        with suppress(AgentsError):  # During a deploy, this process may lack the tool's code.
            for tool in agent_class(pinned_spec(version)).tools:
                if tool.name == name and (line := status_line_of(tool)):
                    return gettext(line)
    return ""
