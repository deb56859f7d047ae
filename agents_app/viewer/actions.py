"""The views that the pages' forms post to. An error is shown on the page that held the form."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from .. import access, limits, runs
from ..core.errors import AgentsError, Forbidden, InvalidRequest
from ..display import feedback, offers
from ..models import Run, ToolCall
from ..runtime.history import conversations
from ..runtime.state import journal
from . import conversation_page, guards, list_page, pages, turns
from .forms import BranchForm, DecisionForm, FeedbackForm, MessageForm, ResumeForm, StartForm


@guards.form(has_page=True)
def list_or_start(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return list_page.render(request)
    form = StartForm(request.user, request.POST, request.FILES)

    def submit() -> Run:
        access.require_run(request.user, request.POST.get("agent", ""), request.POST.get("backend"))
        data = _valid(form)
        return runs.start(**{**data, "backend": data.get("backend") or None}, user=request.user)

    return act(request, submit, partial(list_page.render, request, form))


@guards.form()
def reply(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)
    return act(request, lambda: _next_page(request, send_message(request, run)), _same_page(request, run))


def send_message(request: HttpRequest, run: Run) -> Run:
    """Start the next turn of this run's conversation, with the posted message."""
    if run.customer:
        raise Forbidden("This is a customer's chat, and can be continued only there.")
    access.require_run(request.user, run.agent)
    if not run.thread or run.owner_id != request.user.pk:
        raise Forbidden("Only the person who began a conversation can continue it.")
    data = _valid(MessageForm(request.POST, request.FILES))
    options = {**data, **conversations.follow_up_options(run), "inputs": data["inputs"] or run.inputs}
    return runs.start(run.agent, **options, user=request.user)


@guards.form()
def cancel(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> Run | str:
        access.require_steer(request.user, run)
        return _next_page(request, runs.cancel(run))

    return act(request, submit, _same_page(request, run))


@guards.form()
def resume(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> Run | str:
        access.require_resume(request.user, run)
        data = _valid(ResumeForm(request.POST))
        budget = {name: limit for name, limit in data.items() if name != "note" and limit is not None}
        if budget:
            access.require(request.user, access.STEER_ALL)
        return _next_page(request, runs.resume(run, note=data["note"], budget=budget or None))

    return act(request, submit, _same_page(request, run))


@guards.form()
def rate(request: HttpRequest, pk: UUID) -> HttpResponse:
    run = _visible(request, pk)

    def submit() -> str:
        data = _valid(FeedbackForm(feedback.panels(request.user, [run])[run.pk], request.POST))
        runs.rate(run, data["score"], note=data["remark"], correction=data["correction"], user=request.user)
        if not (thread := _thread_asked_for(request, run)):
            return f"{run.get_absolute_url()}#feedback"
        query = {"until": run.root.turn} if turns.is_far_back(run.root) else {}
        return reverse("agents_app:conversation", args=[thread], query=query, fragment=f"turn-{run.root_id}")

    # A refusal is shown on the run's page, because the conversation's latest turns may not include this one.
    return act(request, submit, partial(pages.run_page, request, run))


@guards.form()
def decide(request: HttpRequest, pk: UUID) -> HttpResponse:
    approval = get_object_or_404(access.visible_approvals(request.user), pk=pk)
    origin = request.POST.get("page", "")
    shown = next((run for run in _lineage(approval.run) if str(run.pk) == origin), approval.run.root)

    def submit() -> Run | str:
        access.require_decide(request.user, approval)
        runs.decide(approval, **_valid(DecisionForm(approval, request.POST)), user=request.user)
        return "agents_app:inbox" if origin == "inbox" else _next_page(request, shown)

    page = partial(pages.inbox_page, request) if origin == "inbox" else _same_page(request, shown)
    return act(request, submit, page)


@guards.form(has_page=True)
def branch(request: HttpRequest, pk: UUID, number: int) -> HttpResponse:
    run, form = _visible(request, pk), BranchForm(request.user, request.POST if request.method == "POST" else None)
    if not 1 <= number <= journal.last_number(run):
        raise Http404

    def page(problem: str = "", status: int = 200) -> HttpResponse:
        made = ToolCall.objects.filter(run=run, step__number__gt=number, attempts__gt=0)
        repeatable = made.filter(Q(has_effects=True) | Q(child_run__isnull=False)).values_list("name", flat=True)
        context = {"run": run, "number": number, "form": form, "later": sorted(set(repeatable)), "problem": problem}
        context["turns_before"] = conversations.earlier_turns(run, 0)[1]
        context["refusal"] = offers.branch_refusal(request.user, run)
        return guards.show(request, "branch", context, status)

    def submit() -> Run:
        access.require_again(request.user, run, request.POST.get("backend"))
        return runs.branch(run, number, **_valid(form), user=request.user)

    return act(request, submit, page) if form.is_bound else page()


def _next_page(request: HttpRequest, run: Run) -> Run | str:
    """Return where an action leads: to the run, or to its conversation if the form asks for that."""
    thread = _thread_asked_for(request, run)
    return reverse("agents_app:conversation", args=[thread]) if thread else run


def _same_page(request: HttpRequest, run: Run) -> Callable[[str, int], HttpResponse]:
    """Return the function that shows a refusal, on the page where the action would have led."""
    thread = _thread_asked_for(request, run)
    return partial(conversation_page.render, request, thread) if thread else partial(pages.run_page, request, run)


def _thread_asked_for(request: HttpRequest, run: Run) -> str:
    return run.root.thread if request.POST.get("page") == "conversation" else ""


def _lineage(run: Run) -> list[Run]:
    return [run, *_lineage(run.parent)] if run.parent else [run]


def _visible(request: HttpRequest, pk: UUID) -> Run:
    return get_object_or_404(access.visible_runs(request.user), pk=pk)


def _valid(form: forms.Form) -> dict[str, Any]:
    if not form.is_valid():
        raise InvalidRequest(" ".join(_problems(form)))
    return form.cleaned_data


def _problems(form: forms.Form) -> Iterator[str]:
    for name, errors in form.errors.as_data().items():
        for error in errors:
            # Only Django's own messages have a code, and they do not say which field they mean.
            label = f"{form[name].label}: " if error.code and name in form.fields else ""
            yield from (label + message for message in error.messages)


def act(request: HttpRequest, submit: Callable[[], Any], page: Callable[[str, int], HttpResponse]) -> HttpResponse:
    """Redirect to what `submit` returns, or show its refusal with `page`."""
    try:
        limits.count_write(request.user)
        return redirect(submit())
    except AgentsError as error:
        return page(access.message_for(request.user, error), limits.status_of(error))
