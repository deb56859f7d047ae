"""The page that shows a conversation."""

import re

from django.db.models import Count, Min, Q, Sum
from django.http import HttpRequest, HttpResponse

from ..display import offers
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
    since, until = _position(request, "since"), _position(request, "until")
    if since is not None:
        # The last turn is asked for again, because it loses its Resume button when another follows.
        first = min(max(since, 1), last.turn)
        until = min(first + turns.PAGE - 1, last.turn)
    else:
        until = last.turn if until is None else min(until, last.turn)
        first = until - turns.PAGE + 1
    window = turns.window(user, last, first, until)
    unfinished = [turn for turn in window.turns if not turn.run.is_finished]
    is_live = since is not None or until == last.turn
    totals = visible.aggregate(
        cost=Sum("total_cost"), unpriced=Count("pk", Q(total_cost=None)), began=Min("created_at")
    )
    context = {
        **totals,
        "thread": thread,
        "last": last,
        "window": window,
        "until": until,
        "earlier": first - 1 if window.has_earlier and since is None else None,
        "later": until + turns.PAGE,
        "is_live": is_live,
        "is_update": since is not None,
        "is_busy": bool(unfinished) or until < last.turn,
        "since": min([until, *cursor.events]),
        "cursor": str(cursor),
        "needs_person": any(turn.waits for turn in unfinished),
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
