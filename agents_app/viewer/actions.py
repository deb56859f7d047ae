"""The views that the pages' forms post to. An error is shown on the page that held the form."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from .. import access, limits, runs
from ..core.errors import AgentsError, Forbidden, InvalidRequest
from ..models import Run, ToolCall
from ..runtime.history import conversations
from ..runtime.state import journal
from . import pages
from .forms import BranchForm, DecisionForm, MessageForm, ResumeForm, StartForm


@login_required
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def list_or_start(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return pages.list_page(request)
    form = StartForm(request.user, request.POST, request.FILES)

    def submit() -> Run:
        access.require_run(request.user, request.POST.get("agent", ""))
        data = _valid(form)
        return runs.start(**{**data, "backend": data["backend"] or None}, user=request.user)

    return _act(request, submit, partial(pages.list_page, request, form))


@login_required
@require_POST
def reply(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> Run:
        access.require_run(request.user, run.agent)
        if not run.thread or run.owner_id != request.user.pk:
            raise Forbidden("Only the person who began a conversation can continue it.")
        data = _valid(MessageForm(request.POST, request.FILES))
        carried = conversations.follow_up_options(run)
        return runs.start(run.agent, **{**data, **carried, "inputs": data["inputs"] or run.inputs}, user=request.user)

    return _act(request, submit, partial(pages.run_page, request, run))


@login_required
@require_POST
def cancel(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> Run:
        access.require_steer(request.user, run)
        return runs.cancel(run)

    return _act(request, submit, partial(pages.run_page, request, run))


@login_required
@require_POST
def resume(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> Run:
        access.require_resume(request.user, run)
        data = _valid(ResumeForm(request.POST))
        budget = {name: limit for name, limit in data.items() if name != "note" and limit is not None}
        if budget:
            access.require(request.user, access.STEER_ALL)
        return runs.resume(run, note=data["note"], budget=budget or None)

    return _act(request, submit, partial(pages.run_page, request, run))


@login_required
@require_POST
def decide(request: HttpRequest, pk: UUID) -> HttpResponse:
    approval = get_object_or_404(access.visible_approvals(request.user), pk=pk)
    origin = request.POST.get("page", "")
    shown = next((run for run in _lineage(approval.run) if str(run.pk) == origin), approval.run.root)

    def submit() -> Run | str:
        access.require_decide(request.user, approval)
        runs.decide(approval, **_valid(DecisionForm(request.POST)), user=request.user)
        return "agents_app:inbox" if origin == "inbox" else shown

    page = partial(pages.inbox_page, request) if origin == "inbox" else partial(pages.run_page, request, shown)
    return _act(request, submit, page)


@login_required
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def branch(request: HttpRequest, pk: UUID, number: int) -> HttpResponse:
    run, form = _visible(request, pk), BranchForm(request.POST if request.method == "POST" else None)
    if not 1 <= number <= journal.last_number(run):
        raise Http404

    def page(problem: str = "", status: int = 200) -> HttpResponse:
        made = ToolCall.objects.filter(run=run, step__number__gt=number, attempts__gt=0)
        repeatable = made.filter(Q(has_effects=True) | Q(child_run__isnull=False)).values_list("name", flat=True)
        context = {"run": run, "number": number, "form": form, "later": sorted(set(repeatable)), "problem": problem}
        return pages.show(request, "branch", context, status)

    def submit() -> Run:
        access.require_again(request.user, run)
        return runs.branch(run, number, **_valid(form), user=request.user)

    return _act(request, submit, page) if form.is_bound else page()


def _lineage(run: Run) -> list[Run]:
    return [run, *_lineage(run.parent)] if run.parent else [run]


def _visible(request: HttpRequest, pk: UUID) -> Run:
    return get_object_or_404(access.visible_runs(request.user), pk=pk)


def _valid(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise InvalidRequest(" ".join(str(message) for errors in form.errors.values() for message in errors))
    return form.cleaned_data


def _act(request: HttpRequest, submit: Callable[[], Any], page: Callable[[str, int], HttpResponse]) -> HttpResponse:
    try:
        limits.count_write(request.user)
        return redirect(submit())
    except AgentsError as error:
        return page(access.message_for(request.user, error), limits.status_of(error))
