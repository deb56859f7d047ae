"""The address of a conversation, which shows its page and takes its next message."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from .. import access, limits, runs
from ..core.errors import AgentsError, Forbidden, InvalidRequest
from ..models import Run
from ..runtime.history import conversations
from . import conversation_page, guards, turns
from .forms import MessageForm


class ThreadConverter:
    """A thread's id in a path. The ids "." and ".." get a tilde in front, or a browser would read them as folders."""

    regex = rf"~\.\.?|{conversations.THREAD_ID}"

    def to_python(self, value: str) -> str:
        return value.removeprefix("~")

    def to_url(self, value: object) -> str:
        return f"~{value}" if value in (".", "..") else str(value)


@guards.form(has_page=True)
def conversation(request: HttpRequest, thread: str) -> HttpResponse:
    if request.method != "POST":
        return conversation_page.render(request, thread)
    latest = turns.latest(request.user, thread)
    try:
        limits.count_write(request.user)
        _send(request, latest)
    except AgentsError as error:
        problem = access.message_for(request.user, error)
        return conversation_page.render(request, thread, problem, limits.status_of(error))
    return redirect("agents_app:conversation", thread)


def _send(request: HttpRequest, run: Run) -> None:
    access.require_run(request.user, run.agent)
    if run.owner_id != request.user.pk:
        raise Forbidden("Only the person who began a conversation can continue it.")
    form = MessageForm(request.POST, request.FILES)
    if not form.is_valid():
        raise InvalidRequest(" ".join(str(message) for errors in form.errors.values() for message in errors))
    data = form.cleaned_data
    options = {**data, **conversations.follow_up_options(run), "inputs": data["inputs"] or run.inputs}
    runs.start(run.agent, **options, user=request.user)
