"""Reading providers' errors, and deciding whether waiting could help."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ..errors import shorten
from ..jsonvalues import JSONObject, jsonable, loads
from .types import CallRequest, ModelError

_OUT_OF_QUOTA = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|billing_error|billing_hard_limit|credit balance is too low"
)
_WINDOW = r"context[ _](length|window|size|limit)"
# Each pattern needs a word for the input or the window, because other limits are exceeded in the same words.
_TOO_LONG = re.compile(
    "|".join(
        (
            rf"{_WINDOW}[ _](has been |is |was )?exceed|exceed_context_size|maximum context length",
            rf"(exceed(s|ed|ing)?|(longer|greater|larger) than|too (large|long) for) ([\w'\\,-]+ ){{0,5}}{_WINDOW}",
            rf"{_WINDOW} (is|of) only|context (the )?overflows|reached {_WINDOW}",  # vLLM, LM Studio
            r"exceeds? the (\S+ ){0,3}context\b(?! (deadline|cach))|max_tokens must be at least 1, got -",  # vLLM
            r"(prompt|input) (is |was )?too (long|large to process)|prompt exceeds max",  # Anthropic, Bedrock
            r"maximum (prompt|input|model) length|maximum allowed input length|max_model_len",  # xAI, vLLM
            r"(input|prompt) (token count|tokens|length).{0,40} exceed",  # Gemini, SGLang, OpenAI
            r"inputs. (tokens \+ .max_new_tokens. must be|must have less than)",  # TGI, Together
            r"reduce the length of the messages|exceeded model token limit",  # Groq, Cerebras, Moonshot
            r"range of input length should be|too many input tokens|configured context size is",  # Qwen, Bedrock
        )
    ),
    re.IGNORECASE,
)
# Some errors go on to quote the request or the model's reply, whose words say nothing about the error.
_ECHO = re.compile(r"""(['"](input|failed_generation)\\*['"]: |input_value=).*""", re.DOTALL)
# OpenAI and Groq report a request that is larger than a whole minute's limit as a rate limit. Waiting cannot help.
_NEVER_ADMITTED = "Request too large for"
_RATE_LIMITED = re.compile(
    r"rate[ _-]?limit(?!er)|resource[ _]?exhausted|too[ _]?many[ _]?requests|throttl(ed|ing)", re.IGNORECASE
)
_NUMBER = r"\d{1,20}(?:\.\d{1,20})?"
_AMOUNT = rf"({_NUMBER}) ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)(?![a-z])"
# The body is searched as text, because gateways quote the provider's JSON inside their own message.
_DELAY_FIELD = re.compile(
    rf"retry[_-]?(?:delay|after)[_-]?(ms)?(?:seconds)?[\\'\" ]*[:={{](?:[\\'\" :{{]|seconds){{0,20}}"
    rf"({_NUMBER})(?=s|[^\w.:+-]|$)"
)
_DELAY_PHRASE = re.compile(
    rf"(?:(?:retry|again|resets?) (?:in|after)|wait(?: for)?|retry_?(?:delay|after)[\\'\": ]{{1,8}}) ?(?:about |~)?"
    rf"((?:{_AMOUNT}(?:,? (?:and )?)?){{1,4}})"
)
_LONGEST_DELAY = 86_400.0
_SEARCHED_CHARACTERS = 100_000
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
    "model_not_found": 404,
}
# The Responses format gives only a code, such as "invalid_image". These blame the request, so a retry would fail too.
_BAD_REQUEST = re.compile(
    r"(invalid|unsupported|image)_\w+|\w+_image(_file)?|\w+_policy(_violation)?|content_filter"
    r"|data_residency_mismatch|bad_?request(_?error)?|validation(_?error|exception)?",
    re.IGNORECASE,
)


def provider_error(
    body: Any, *, kind: Literal["http", "stream"], status: int, headers: Mapping[str, str] | None = None
) -> ModelError:
    try:
        body = jsonable(body)
    except ValueError as error:
        body = f"The provider's error cannot be read, because {error}."
    details, text = _details(body), str(body)[:_SEARCHED_CHARACTERS]
    message = shorten(str(details.get("message") or f"HTTP {status} with no message"), 2000)
    meant = status if status >= 300 else _meant_status(details)
    if meant >= 500 and _RATE_LIMITED.search(text):  # Gateways pass a provider's rate limit on as their own failure.
        meant = 429
    code = _code(meant, text)
    told = (headers or {}).get("x-should-retry")
    passing = told == "true" if told in ("true", "false") else meant in (408, 409, 429) or meant >= 500
    return ModelError(
        message,
        kind=kind,
        status=status,
        code=code,
        details=details,
        retryable=passing and code not in ("quota_exhausted", "authentication", "context_overflow"),
        retry_after=retry_after(headers or {}, text.lower()),
    )


def parse_error(content: bytes | bytearray) -> Any:
    """Return an error's body as JSON, or else as text."""
    text = content.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def without_echo(text: str) -> str:
    return _ECHO.sub("", text)


def malformed(what: str) -> ModelError:
    return ModelError(f"The reply is not a completion: {what}. Check the base URL.", kind="malformed", status=200)


def cut_short() -> ModelError:
    return ModelError("The stream ended before the reply did.", kind="stream", status=200, retryable=True)


def timed_out() -> ModelError:
    return ModelError("The model did not answer in time.", kind="timeout", retryable=True, code="model_timeout")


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
        error = body.get("error") or body
        body = {**body, "message": error} if isinstance(error, str) else error
    if isinstance(body, dict):
        return {"message": body.get("detail"), **body}
    return {"message": str(body or "").strip()}


def _meant_status(details: JSONObject) -> int:
    for value in (str(details.get(key)) for key in ("status_code", "code", "status", "type")):
        if re.fullmatch("[45][0-9][0-9]", value):
            return int(value)
        if value in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[value]
        if _RATE_LIMITED.search(value[:100]):
            return 429
    blames_request = any(_BAD_REQUEST.fullmatch(str(details.get(key))[:100]) for key in ("code", "status", "type"))
    return 400 if blames_request and details.get("type") not in ("server_error", "api_error") else 500


def _code(status: int, details: str) -> str:
    if status == 402 or _OUT_OF_QUOTA.search(details):
        return "quota_exhausted"
    if status in (401, 403) or "API_KEY_INVALID" in details:
        return "authentication"
    if _NEVER_ADMITTED in details:
        return "context_overflow"
    if status == 429:
        return "rate_limited"
    return "context_overflow" if _TOO_LONG.search(without_echo(details)) else "model_error"


def retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds that the provider asks us to wait. A delay that is negative or no number is ignored."""
    for seconds in _delays_in_headers(headers):
        if 0 <= seconds < float("inf"):
            return min(seconds, _LONGEST_DELAY)
    # Skip a zero in the body. Gemini rounds its field down, and gives the exact delay in its message.
    return next((min(seconds, _LONGEST_DELAY) for seconds in _delays_in_body(text) if seconds), None)


def _delays_in_headers(headers: Mapping[str, str]) -> Iterator[float]:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            yield float(headers.get(name, "")) * unit
    with suppress(ValueError, TypeError, OverflowError):
        yield (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds()


def _delays_in_body(text: str) -> Iterator[float]:
    for in_milliseconds, number in _DELAY_FIELD.findall(text):
        yield float(number) / (1000 if in_milliseconds else 1)
    for phrase in _DELAY_PHRASE.finditer(text):
        yield sum(float(number) * _seconds_in(unit) for number, unit in re.findall(_AMOUNT, phrase[1]))


def _seconds_in(unit: str) -> float:
    return 0.001 if unit.startswith(("ms", "milli")) else {"s": 1, "m": 60, "h": 3600}[unit[0]]
