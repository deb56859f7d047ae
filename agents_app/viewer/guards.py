"""What every view of the viewer checks first, and the pages that explain a refusal."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import CsrfViewMiddleware
from django.shortcuts import render
from django.urls import reverse
from django.utils.datastructures import MultiValueDict
from django.utils.decorators import decorator_from_middleware
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_safe

from .. import access, submissions
from ..core.errors import HookFailed
from ..core.files.preparing import MAX_BYTES
from ..limits import MAX_UPLOAD_BYTES
from ..models import Run
from ..runtime.history.attachments import MAX_FILES

View = Callable[..., HttpResponse]

FILE_LIMITS = (
    f"A message may have at most {MAX_FILES} files, "
    f"of at most {MAX_BYTES // 10**6} MB each and {MAX_UPLOAD_BYTES // 10**6} MB together."
)
_TYPED = {"task": "Message", "inputs": "Inputs", "arguments": "Arguments", "result": "Answer", "note": "Note"}
_TYPED |= {"remark": "Remark", "correction": "Correction"}


def show(request: HttpRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    """Render a page in the viewer's layout."""
    user = request.user
    waiting = access.decidable_approvals(user).order_by()[:100].count() if user.is_authenticated else 0
    return render(request, f"agents_app/{template}.html", {**context, "waiting": waiting}, status=status)


def page(view: View) -> View:
    """Decorate a view that only reads. It needs a login, and Http404 becomes a page."""
    guarded: View = never_cache(login_required(csrf_protect(require_safe(_with_missing_page(view)))))
    return guarded


def form(*, has_page: bool = False) -> Callable[[View], View]:
    """Decorate a view that a form posts to, so that it acts once. With `has_page`, the view also answers a GET.

    The CSRF check moves from the host's middleware to here. That lets it come after the check of the body's size, and
    fail with our own page whatever the host's CSRF_FAILURE_VIEW is.
    """

    def decorate(view: View) -> View:
        checked = cast(View, decorator_from_middleware(_CsrfCheck)(_with_missing_page(submissions.once(view))))

        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            is_post = request.method == "POST"
            if not request.user.is_authenticated:
                return redirect_to_login(_came_from(request) if is_post else request.get_full_path())
            if not (is_post or (has_page and request.method in ("GET", "HEAD"))):
                response = refuse(request, 405, "There is no page here", "This address only receives a form.")
                response["Allow"] = "GET, HEAD, POST" if has_page else "POST"
                return response
            if is_post and (excess := _excess(request)):
                return refuse(request, 413, "This is too much to send", f"{excess} Nothing was done.")
            return checked(request, *args, **kwargs)

        # `submissions.once` applies ATOMIC_REQUESTS itself, after it has committed its claim.
        exempt: View = transaction.non_atomic_requests(csrf_exempt(never_cache(guarded)))
        return exempt

    return decorate


def refuse(request: HttpRequest, status: int, title: str, problem: str, **context: Any) -> HttpResponse:
    context |= {"title": title, "problem": problem, "back": _came_from(request)}
    return show(request, "refused", context, status)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Explain a failed CSRF check. It offers no button that sends the form again, as another site may have sent it."""
    # For the same reason, repeat the text only if the browser says that it was typed on this site.
    is_ours = request.headers.get("Origin", "").partition("://")[2] == request.get_host()
    typed = {label: text for name, label in _TYPED.items() if is_ours and (text := request.POST.get(name))}
    if reason.startswith(("Origin checking failed", "Referer checking failed")):
        problem = (
            "Nothing was done, because the server could not tell that the form came from this site. If it did, an "
            "administrator must add the site's address to CSRF_TRUSTED_ORIGINS, or make the proxy pass on the Host, "
            "Origin and Referer headers and the scheme (SECURE_PROXY_SSL_HEADER). The server's log has the details."
        )
        return refuse(request, 403, "The form's origin is not trusted", problem, typed=typed)
    problem = (
        "Nothing was done, because the page was out of date. That happens after logging in again in another tab. "
        "Copy what you typed, reload the page, and send it again."
    )
    return refuse(request, 403, "The page was out of date", problem, typed=typed, is_stale=True)


class _CsrfCheck(CsrfViewMiddleware):
    def _reject(self, request: HttpRequest, reason: str) -> HttpResponse:
        # Only this method is told the reason. Django's own logs it.
        super()._reject(request, reason)  # type: ignore[misc]
        return csrf_failure(request, reason)


def _with_missing_page(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return view(request, *args, **kwargs)
        except (Http404, Run.DoesNotExist):  # A run can be erased during the request.
            # One answer for every cause, so that nobody learns whether someone else's run exists.
            problem = "This was not found. It may belong to someone else, or have been deleted."
            return refuse(request, 404, "Not found", problem, is_missing=True)
        except HookFailed as error:
            # Not `refuse`, whose count of waiting approvals would call the hook again.
            context = {"title": "This cannot be shown", "problem": error.message, "back": _came_from(request)}
            return render(request, "agents_app/refused.html", context, status=500)

    return guarded


def _excess(request: HttpRequest) -> str:
    """Say what is too large about a post, or return nothing. A body that states too great a length is not read."""
    stated = request.META.get("CONTENT_LENGTH") or ""
    if str(stated).isdecimal() and int(stated) > MAX_UPLOAD_BYTES:
        return f"The files are too large. {FILE_LIMITS}"
    try:
        request.POST  # noqa: B018 - Reading it parses the body.
    except TooManyFilesSent:
        excess = f"There are too many files. {FILE_LIMITS}"
    except (RequestDataTooBig, TooManyFieldsSent):
        most = (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or MAX_UPLOAD_BYTES) / 10**6
        excess = f"The text is too long. A form may hold at most {most:.1f} MB of it."
    else:
        return ""
    # Middleware that reads the form later would raise the same error.
    request.POST, request._files = QueryDict(), MultiValueDict()  # type: ignore[attr-defined]
    return excess


def _came_from(request: HttpRequest) -> str:
    """Return the address of the page that held the form, or else that of the list of runs."""
    referer = request.headers.get("Referer", "")
    if request.method != "POST" or not url_has_allowed_host_and_scheme(referer, {request.get_host()}):
        return reverse("agents_app:runs")
    return referer
