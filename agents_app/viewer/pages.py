"""The read-only views."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.cache import never_cache

from .. import access
from ..core.errors import AgentsError, shorten
from ..core.jsonvalues import map_text
from ..display import drafts, feedback, offers, subjects, values
from ..models import Approval, Run
from ..runtime.history import attachments, conversations, rebuild_request
from ..runtime.infra import worker_health
from ..runtime.state import budgets, callbacks
from . import guards, timeline, trace
from .forms import MessageForm
from .guards import show
from .turns import is_far_back

_LISTED = 50
_TURNS_SHOWN = 10
_DECISIONS_SHOWN = 10
_RECENTLY = timedelta(days=1)


@guards.page
def inbox(request: HttpRequest) -> HttpResponse:
    return inbox_page(request)


def inbox_page(request: HttpRequest, problem: str = "", status: int = 200) -> HttpResponse:
    mine, visible = access.decidable_approvals(request.user), access.visible_approvals(request.user).filter(decision="")
    groups = [list(_with_details(each)[: _LISTED + 1]) for each in (mine, visible.exclude(pk__in=mine))]
    latest = access.visible_approvals(request.user).filter(decided_at__gte=timezone.now() - _RECENTLY)
    decided = _with_details(latest.exclude(decided_by_name="")).order_by("-decided_at")[:_DECISIONS_SHOWN]
    more = any(len(group) > _LISTED for group in groups)
    context = {"mine": groups[0][:_LISTED], "others": groups[1][:_LISTED], "more": more, "problem": problem}
    return show(request, "inbox", {**context, "decided": decided}, status)


def _with_details(approvals: QuerySet[Approval]) -> QuerySet[Approval]:
    return approvals.select_related("call", "run__root", "run__owner").defer("run__pins", "run__root__pins")


@guards.page
def run(request: HttpRequest, pk: UUID) -> HttpResponse:
    return run_page(request, get_object_or_404(access.visible_runs(request.user), pk=pk))


def run_page(request: HttpRequest, run: Run, problem: str = "", status: int = 200) -> HttpResponse:
    # Read the event number before the data, so that the page may get an event twice but never misses one.
    cursor = Run.objects.values_list("last_event", flat=True).get(pk=run.root_id)
    until = request.GET.get("until", "")
    node = trace.build(run, int(until) if until.isdecimal() and len(until) < 10 else None)
    run, user = node.run, request.user
    waits = Approval.objects.filter(run__in=[view.run for view in node.walk()], decision="")
    audited = drafts.audits_of(user, [view.run for view in node.walk()])
    for view in node.walk():
        view.audited = audited.get(view.run.pk)
    context = {
        "node": node,
        "checks": drafts.checked_by(user, run) if run.is_audit else None,
        # An audit is a tree of its own, so its end brings this page no event.
        "awaits_audit": any(map(drafts.awaits_verdict, audited.values())),
        "run": run,
        "cursor": cursor,
        "problem": problem,
        "notice": worker_health.notice(run),
        "callback": callbacks.latest(run) if access.can_see_on_finish_error(user) else None,
        "subject": subjects.describe(request, run),
        "run_context": run.context if access.can_see_context(user) else None,
        "bars": timeline.bars(node),
        "seconds": ((run.finished_at or timezone.now()) - run.created_at).total_seconds(),
        "budgets": budgets.remaining(run),
        "elsewhere": _with_details(waits.exclude(pk__in=trace.approvals_shown(node)))[:_LISTED],
        "earlier_page": node.first_shown - 1 if node.first_shown > 2 else None,
        "later_page": None if node.is_at_end else node.last_shown + trace.PAGE,
        "first_page": trace.PAGE,
        "may_branch": not offers.branch_refusal(user, run),
        "ratings": feedback.panels(user, [run])[run.pk],
        "posted_rating": request.POST if "score" in request.POST else None,
        **_conversation(request, run),
    }
    return show(request, "run", context, status)


@guards.page
def sent_request(request: HttpRequest, pk: UUID, number: int) -> HttpResponse:
    run = get_object_or_404(access.visible_runs(request.user), pk=pk)
    context: dict[str, Any] = {"run": run, "number": number}
    try:
        rebuilt = rebuild_request.rebuild(run, number)
        body = map_text(rebuilt.body, lambda text: shorten(text, values.LONGEST_TEXT))
        context |= {"exact": rebuilt.exact, "body": values.text_of(body, 2_000_000)}
    except AgentsError as error:
        if error.code == "not_found":
            raise Http404 from None
        context["problem"] = f"The request cannot be rebuilt. {error.message}"
    return show(request, "request", context)


@transaction.non_atomic_requests
@login_not_required
@never_cache
def health(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse(worker_health.report())
    except DatabaseError:
        return JsonResponse({"status": "error", "message": "The database is down or not migrated."}, status=503)


def _conversation(request: HttpRequest, run: Run) -> dict[str, Any]:
    """Return the turns before and after this one, and the form for the next message."""
    earlier, count = conversations.earlier_turns(run, _TURNS_SHOWN)
    # A branch can outlive its owner's right to see the conversation that it came from.
    linked = [each for each in (*(turn.pk for turn in earlier), run.origin_id) if each]
    visible = set(access.visible_runs(request.user).filter(pk__in=linked).values_list("pk", flat=True))
    turns = [turn for turn in earlier if turn.pk in visible]
    later = Run.objects.filter(thread=run.thread, turn__gt=run.turn).order_by("turn")
    following = later.only("task").first() if run.turn else None
    may_continue = run.is_finished and not following and offers.may_reply(request.user, run)
    files = attachments.of_tasks(turns)
    first_number = count - len(earlier) + 1
    return {
        "turns": [(number, turn, files[turn.pk]) for number, turn in enumerate(earlier, first_number) if turn in turns],
        "turns_before": count,
        "turns_left_out": count - len(turns),
        "is_summarised": conversations.has_earlier_summary(run),
        "sees_origin": run.origin_id in visible,
        "following": following,
        "is_far_back": is_far_back(run.root),
        "form": MessageForm(request.POST or None, auto_id=False) if may_continue else None,
    }
