"""The page that shows a conversation."""

import re

from django.db.models import Count, Min, Q, Sum
from django.http import HttpRequest, HttpResponse

from ..display import offers
from ..models import Approval
from ..runtime.history import conversations
from ..runtime.infra import worker_health
from ..runtime.updates import reader
from . import guards, turns
from .forms import MessageForm


def render(request: HttpRequest, thread: str, problem: str = "", status: int = 200) -> HttpResponse:
    """Show the latest turns, or those up to `?until=`. A live update asks with `?since=` for those that can change."""
    user = request.user
    visible = turns.visible(user, thread)
    cursor, last = reader.present(visible), turns.latest(user, thread)
    since, asked = _position(request, "since"), _position(request, "until")
    end = last.turn if asked is None else turns.nearest(last, asked)
    if since is not None:
        # The last turn is asked for again, because it loses its Resume button when another follows.
        first = min(max(since, 1), end)
        until = min(first + turns.PAGE - 1, end)
    else:
        first, until = end - turns.PAGE + 1, end
    window = turns.window(user, last, first, until)
    unfinished = [turn for turn in window.turns if not turn.run.is_finished]
    waits = [approval for turn in unfinished for approval in turn.waits]
    totals = visible.aggregate(
        cost=Sum("total_cost"), unpriced=Count("pk", Q(total_cost=None)), began=Min("created_at")
    )
    context = {
        **totals,
        "thread": thread,
        "last": last,
        "window": window,
        "end": end,
        "earlier": first - 1 if window.has_earlier and since is None else None,
        "later": end + turns.PAGE,
        "is_latest": end == last.turn,
        "is_update": since is not None,
        "is_busy": bool(unfinished) or until < end,
        "since": min([until, *cursor.events]),
        "cursor": str(cursor),
        "needs_person": bool(waits),
        "has_question": any(approval.kind == Approval.Kind.QUESTION for approval in waits),
        "is_summarised": conversations.has_earlier_summary(last),
        "notice": worker_health.notice(unfinished[0].run) if unfinished else "",
        "form": MessageForm(auto_id=False) if offers.may_reply(user, last) else None,
        "typed": request.POST.get("task", ""),
        "had_files": bool(request.FILES),
        "problem": problem,
    }
    return guards.show(request, "conversation", context, status)


def _position(request: HttpRequest, name: str) -> int | None:
    text = request.GET.get(name, "")
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else None
