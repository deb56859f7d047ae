"""The conversation page, which shows a whole thread and takes its next message."""

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache

from .. import access
from ..runtime.history.conversations import THREAD_ID


class ThreadConverter:
    """A thread's id in a path. The ids "." and ".." get a tilde in front, or a browser would read them as folders."""

    regex = rf"~\.\.?|{THREAD_ID}"

    def to_python(self, value: str) -> str:
        return value.removeprefix("~")

    def to_url(self, value: object) -> str:
        return f"~{value}" if value in (".", "..") else str(value)


@login_required
@never_cache
def conversation(request: HttpRequest, thread: str) -> HttpResponse:
    latest = access.visible_runs(request.user).filter(thread=thread, turn__gt=0).order_by("turn").last()
    if latest is None:
        raise Http404
    return redirect(latest)
