from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

# `data:` is for Swagger UI's icons. Such URLs contact no host.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if not (settings.DEBUG and response.status_code >= 400):  # Django's debug pages have inline styles.
            response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware
