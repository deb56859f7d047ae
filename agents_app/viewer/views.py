from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.contrib.auth.decorators import login_not_required, login_required
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from .. import access, runs
from ..core.errors import AgentsError, Conflict, InvalidRequest
from ..models import Run
from ..runtime import definitions, presence
from . import trace
from .forms import DecisionForm, StartForm


@login_required
@never_cache
def run_list(request: HttpRequest) -> HttpResponse:
    may_start = request.user.has_perm(access.START)
    definitions.mirror_python()
    form = StartForm(request.POST if request.method == "POST" else None, initial={"agent": request.GET.get("agent")})
    if form.is_bound:
        _require(may_start)
    if form.is_valid():
        try:
            return redirect(runs.start(form.cleaned_data["agent"].name, form.cleaned_data["task"], user=request.user))
        except AgentsError as error:
            form.add_error(None, error.message)
    roots = access.visible_runs(request.user).filter(parent=None).defer("pins", "instructions", "output")
    page = Paginator(roots, 50).get_page(request.GET.get("page"))
    stalled = any(run.status == Run.Status.QUEUED for run in page)
    context = {
        "page": page,
        "form": form if may_start else None,
        "notice": stalled and presence.missing_worker_notice(),
    }
    return render(request, "agents_app/runs.html", context, status=400 if form.errors else 200)


@login_required
@never_cache
@require_safe
def run_page(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _page(request, get_object_or_404(access.visible_runs(request.user), pk=pk))


@login_required
@require_POST
def cancel(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = get_object_or_404(access.visible_runs(request.user), pk=pk)
    _require(access.can_steer(request.user, run))
    return _act(request, run, lambda: runs.cancel(run))


@login_required
@require_POST
def resume(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = get_object_or_404(access.visible_runs(request.user), pk=pk)
    _require(access.can_steer(request.user, run) and request.user.has_perm(access.START))
    return _act(request, run, lambda: runs.resume(run, note=request.POST.get("note", "")[:10_000]))


@login_required
@require_POST
def decide(request: HttpRequest, pk: UUID) -> HttpResponse:
    approval = get_object_or_404(access.visible_approvals(request.user), pk=pk)
    _require(access.can_decide(request.user, approval))

    def submit() -> None:
        form = DecisionForm(request.POST)
        if not form.is_valid():
            raise InvalidRequest(" ".join(str(message) for errors in form.errors.values() for message in errors))
        runs.decide(approval, **form.cleaned_data, user=request.user)

    return _act(request, approval.run.root, submit)


@transaction.non_atomic_requests
@login_not_required
@never_cache
def health(request: HttpRequest) -> HttpResponse:
    try:
        return JsonResponse({"status": "ok", "worker": presence.worker_alive()})
    except DatabaseError:
        return JsonResponse({"status": "error", "message": "The database is down or not migrated."}, status=503)


def _require(allowed: bool) -> None:
    if not allowed:
        raise PermissionDenied


def _act(request: HttpRequest, run: Run, action: Callable[[], Any]) -> HttpResponse:
    try:
        action()
    except AgentsError as error:
        return _page(request, run, error.message, status=409 if isinstance(error, Conflict) else 400)
    return redirect(run)


def _page(request: HttpRequest, run: Run, problem: str = "", status: int = 200) -> HttpResponse:
    # The cursor is read first, so an event can be seen twice but never missed.
    cursor = Run.objects.values_list("last_event", flat=True).get(pk=run.root_id)
    node = trace.build(run, request.user)
    run = node["run"]
    may_steer = access.can_steer(request.user, run)
    context = {
        "node": node,
        "run": run,
        "cursor": cursor,
        "problem": problem,
        "notice": presence.notice(run),
        "may_cancel": may_steer and not run.is_finished,
        "may_resume": may_steer
        and run.status == Run.Status.FAILED
        and not run.parent_id
        and request.user.has_perm(access.START),
    }
    return render(request, "agents_app/run.html", context, status=status)
