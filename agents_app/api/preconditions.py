"""`If-Match`, with which a client writes a definition only if it is still the one that the client read."""

import re

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from rest_framework import exceptions
from rest_framework.request import Request

from .outputs import Error

ETAG = OpenApiParameter(
    "ETag", str, "header", response=[200, 201], description="Changes whenever the definition does. Send it as If-Match."
)
IF_MATCH = OpenApiParameter(
    "If-Match",
    str,
    "header",
    description="The `ETag` that you read, a list of them, or `*`. Without it, the write wins.",
)
FAILED = {412: OpenApiResponse(Error, "It has changed since you read it. Nothing was saved.")}

# Whatever compresses a response marks its tag: Django and nginx with W/, Apache with a suffix. It is the same version.
_TAG = re.compile(r'(?:W/)?"?([^"]+?)(?:-gzip|-br|-zstd)?"?')


class PreconditionFailed(exceptions.APIException):
    status_code = 412
    default_code = "precondition_failed"
    default_detail = (
        "The definition has changed since you read it, so nothing was saved. Read it again, make your change to what "
        "it is now, and send its new ETag as If-Match."
    )


def check(request: Request, current: str | None) -> None:
    """Raise unless If-Match is absent or fits the current tag. A list, to which one adds, has no tag."""
    if (header := request.headers.get("If-Match")) is None or header.strip() == "*":
        return
    if current is None:
        raise PreconditionFailed("A new definition has no ETag yet. Leave If-Match out, or use PUT or PATCH.")
    sent = {match[1] for each in header.split(",") if (match := _TAG.fullmatch(each.strip()))}
    if current.strip('"') not in sent:
        raise PreconditionFailed
