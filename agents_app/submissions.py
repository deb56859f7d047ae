"""Makes a form act once, however often the browser sends it.

Django masks the CSRF token anew each time that it renders a page. So two posts with the same token and the same values
are one form sent twice, and no form needs a field for this, not even the stock admin's.
"""

import hashlib
import json
import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, TypeVar

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeData, mark_safe

from .core.jsonvalues import JSONObject
from .models import Submission
from .runtime.tracing import identity

KEPT_FOR = timedelta(days=7)
WAIT_SECONDS = 30.0
_POLL_SECONDS = 0.05
_ACTED = "_agents_acted"
_REPEATED = "This form was sent more than once, and acted only the first time."
_UNKNOWN = "This form was already sent, and its outcome is not known yet. Check before you fill it in again."

_Response = TypeVar("_Response", bound=HttpResponse)


def once(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Decorate a view, so that a repeated post gets the first one's answer and does not reach the view.

    A view has acted if it redirects, or returns `acted(page)`. After any other response the form may be sent again.
    """

    def traced(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        with identity.joining(request):
            return view(request, *args, **kwargs)

    # The claim must be committed before the view acts, so ATOMIC_REQUESTS is applied here, to the view alone.
    @transaction.non_atomic_requests
    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        act = transaction.atomic(traced) if connection.settings_dict["ATOMIC_REQUESTS"] else traced
        if not (key := _key(request)):
            return act(request, *args, **kwargs)
        if (earlier := _claim(key)) is not None:
            return _repeat(request, earlier)
        claimed = Submission.objects.filter(pk=key)
        # After an unexpected exception the claim stays, because the view may have acted.
        try:
            response = act(request, *args, **kwargs)
        except (PermissionDenied, Http404):
            claimed.delete()
            raise
        if response.has_header("Location"):
            told = [*_pending_messages(request), _message(messages.INFO, _REPEATED)]
            claimed.update(answer={"location": response["Location"], "messages": told})
        elif getattr(response, _ACTED, False):
            claimed.update(answer=_notice(_REPEATED))
        else:
            claimed.delete()
        return response

    return guarded


def acted(page: _Response) -> _Response:
    """Mark a page that shows the result of an action. The page is not kept, because it may hold a tool's data."""
    setattr(page, _ACTED, True)
    return page


def _key(request: HttpRequest) -> str:
    if request.method != "POST" or not request.user.is_authenticated:
        return ""
    # A script sends the cookie's shorter, unmasked secret, which is the same for all its requests.
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        return ""
    files = [(field, file.name, _digest(file)) for field, sent in request.FILES.lists() for file in sent]
    form = [str(request.user.pk), request.get_full_path(), sorted(request.POST.lists()), files]
    return hashlib.sha256(json.dumps(form).encode()).hexdigest()


def _digest(file: Any) -> str:
    digest = hashlib.file_digest(file.file, "sha256").hexdigest()
    file.seek(0)
    return digest


def _claim(key: str) -> JSONObject | None:
    """Claim the form and return None, or wait for the request that has claimed it and return that one's answer."""
    Submission.objects.filter(created_at__lt=timezone.now() - KEPT_FOR).delete()
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        submission, is_first = Submission.objects.get_or_create(pk=key)
        if is_first or submission.answer is not None:
            answer: JSONObject | None = submission.answer
            return answer
        if time.monotonic() >= deadline:
            return _notice(_UNKNOWN)
        time.sleep(_POLL_SECONDS)


def _notice(text: str) -> JSONObject:
    return {"location": "", "messages": [_message(messages.WARNING, text)]}


def _message(level: int, text: str) -> JSONObject:
    return {"level": level, "text": text, "is_html": False}


def _pending_messages(request: HttpRequest) -> list[JSONObject]:
    """Return the messages for the next page. After a double click, the browser drops the response that has them."""
    pending = [
        {"level": each.level, "text": str(each.message), "is_html": isinstance(each.message, SafeData)}
        for each in messages.get_messages(request)
    ]
    _tell(request, pending)  # Reading them has used them up.
    return pending


def _tell(request: HttpRequest, told: list[JSONObject]) -> None:
    for each in told:
        text = mark_safe(each["text"]) if each["is_html"] else each["text"]
        messages.add_message(request, each["level"], text, fail_silently=True)


def _repeat(request: HttpRequest, answer: JSONObject) -> HttpResponse:
    # If the first response did arrive, its messages are waiting already.
    waiting = _pending_messages(request)
    _tell(request, [each for each in answer["messages"] if each not in waiting])
    return HttpResponseRedirect(answer["location"] or _page_of_the_form(request))


def _page_of_the_form(request: HttpRequest) -> str:
    page = request.headers.get("Referer", "")
    return page if url_has_allowed_host_and_scheme(page, {request.get_host()}) else request.get_full_path()
