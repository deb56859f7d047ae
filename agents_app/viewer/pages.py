"""The read-only views."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.views.decorators.cache import never_cache

from .. import access
from ..core.errors import AgentsError, shorten
from ..core.jsonvalues import map_text
from ..display import offers, values
from ..models import Approval, Run
from ..runtime.history import rebuild_request
from ..runtime.infra import worker_health
from ..runtime.state import budgets
from . import guards, timeline, trace
from .forms import MessageForm, StartForm
from .guards import show

_LISTED = 50
_TURNS_SHOWN = 10


def list_page(
    request: HttpRequest, form: StartForm | None = None, problem: str = "", status: int = 200
) -> HttpResponse:
    chosen = {
        name: value for name in ("agent", "status") if (value := request.GET.get(name, "")).isprintable() and value
    }
    found = access.listed_runs(request.user).filter(parent=None, **chosen).defer("pins", "instructions", "output")
    if before := _moment(request.GET.get("before", "")):
        found = found.filter(created_at__lt=before)
    listed = list(found[: _LISTED + 1])
    form = form or StartForm(request.user, initial={name: request.GET.get(name) for name in ("agent", "backend")})
    if "agent" in chosen and chosen["agent"] not in form.agents and not form.is_bound:
        form.fields["agent"].widget.choices = [
            ("", f'"{chosen["agent"]}" is switched off, or not yours to run'),
            *form.agents.items(),
        ]
    stalled = any(run.status == Run.Status.QUEUED for run in listed)
    context = {
        "runs": listed[:_LISTED],
        "older": listed[_LISTED - 1].created_at.isoformat() if len(listed) > _LISTED else "",
        "chosen": chosen,
        "statuses": Run.Status.values,
        "form": form if access.can_start(request.user) else None,
        "problem": problem,
        "notice": stalled and worker_health.outage_notice(),
    }
    return show(request, "runs", context, status)


@guards.page
def inbox(request: HttpRequest) -> HttpResponse:
    return inbox_page(request)


def inbox_page(request: HttpRequest, problem: str = "", status: int = 200) -> HttpResponse:
    mine, visible = access.decidable_approvals(request.user), access.visible_approvals(request.user).filter(decision="")
    groups = [
        list(each.select_related("call", "run__root").defer("run__pins", "run__root__pins")[: _LISTED + 1])
        for each in (mine, visible.exclude(pk__in=mine))
    ]
    more = any(len(group) > _LISTED for group in groups)
    context = {"mine": groups[0][:_LISTED], "others": groups[1][:_LISTED], "more": more, "problem": problem}
    return show(request, "inbox", context, status)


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
    context = {
        "node": node,
        "run": run,
        "cursor": cursor,
        "problem": problem,
        "notice": worker_health.notice(run),
        "bars": timeline.bars(node),
        "seconds": ((run.finished_at or timezone.now()) - run.created_at).total_seconds(),
        "budgets": budgets.remaining(run),
        "elsewhere": waits.exclude(pk__in=trace.approvals_shown(node)).select_related("call", "run")[:_LISTED],
        "earlier_page": node.first_shown - 1 if node.first_shown > 2 else None,
        "later_page": None if node.is_at_end else node.last_shown + trace.PAGE,
        "first_page": trace.PAGE,
        "may_branch": not offers.branch_refusal(user, run),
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
    if not run.turn:
        return {}
    nearby = Run.objects.filter(thread=run.thread, turn__range=(run.turn - _TURNS_SHOWN, run.turn + 1))
    turns = list(nearby.defer("pins", "instructions").order_by("turn"))
    following = turns[-1] if turns[-1].turn > run.turn else None
    may_continue = run.is_finished and not following and offers.may_reply(request.user, run)
    return {
        "turns": [each for each in turns if each.turn < run.turn],
        "following": following,
        "form": MessageForm(request.POST or None, auto_id=False) if may_continue else None,
    }


def _moment(text: str) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo and 1970 < moment.year < 9999 else None
