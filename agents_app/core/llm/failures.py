"""Reading providers' errors, and deciding whether waiting could help."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ..errors import shorten
from ..jsonvalues import JSONObject, loads
from .types import CallRequest, ModelError

_OUT_OF_QUOTA = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|billing_error|billing_hard_limit|credit balance is too low"
)
_TOO_LONG = re.compile(r"context_length_exceeded|prompt is too long|maximum context length|exceeds? the.* context")
# An error inside a stream has no HTTP status, so its type is mapped to one.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def provider_error(
    body: Any, *, kind: Literal["http", "stream"], status: int, headers: Mapping[str, str] | None = None
) -> ModelError:
    details = _details(body)
    message = shorten(str(details.get("message") or f"HTTP {status} with no message"), 2000)
    meant = status if status >= 300 else _meant_status(details)
    code = _code(meant, str(details))
    told = (headers or {}).get("x-should-retry")
    passing = told == "true" if told in ("true", "false") else meant in (408, 409, 429) or meant >= 500
    return ModelError(
        message,
        kind=kind,
        status=status,
        code=code,
        details=details,
        retryable=passing and code not in ("quota_exhausted", "authentication"),
        retry_after=_retry_after(headers or {}),
    )


def malformed(what: str) -> ModelError:
    return ModelError(f"The reply is not a completion: {what}. Check the base URL.", kind="malformed", status=200)


def cut_short() -> ModelError:
    return ModelError("The stream ended before the reply did.", kind="stream", status=200, retryable=True)


def rejected_call(error: ModelError) -> CallRequest | None:
    """Return the tool call that the provider rejected, if that is the error.

    Some providers, such as Groq, validate a call's arguments themselves.
    """
    if error.details.get("code") != "tool_use_failed":
        return None
    attempt = str(error.details.get("failed_generation") or "")
    try:
        parsed = loads(attempt)
        return CallRequest.read("", parsed["name"], parsed.get("arguments"))
    except (ValueError, TypeError, KeyError):
        return CallRequest(name="", arguments=attempt)


def _details(body: Any) -> JSONObject:
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if isinstance(body, dict):
        return {"message": body.get("detail"), **body}
    return {"message": str(body or "").strip()}


def _meant_status(details: JSONObject) -> int:
    for value in (details.get("status_code"), details.get("code"), details.get("type")):
        if str(value).isdecimal() and 400 <= int(str(value)) < 600:
            return int(str(value))
        if str(value) in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[str(value)]
    return 500


def _code(status: int, details: str) -> str:
    if status == 402 or _OUT_OF_QUOTA.search(details):
        return "quota_exhausted"
    if status in (401, 403) or "API_KEY_INVALID" in details:
        return "authentication"
    if status == 429:
        return "rate_limited"
    return "context_overflow" if _TOO_LONG.search(details) else "model_error"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        return max((parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds(), 0)
    except (ValueError, TypeError):
        return None
