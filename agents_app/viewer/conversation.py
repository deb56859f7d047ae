"""The address of a conversation, which shows its page and takes its next message."""

from functools import partial

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from ..runtime.history import conversations
from . import actions, conversation_page, guards, turns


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

    def submit() -> str:
        actions.send_message(request, latest)
        return reverse("agents_app:conversation", args=[thread])

    return actions.act(request, submit, partial(conversation_page.render, request, thread))
