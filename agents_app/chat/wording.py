"""The fixed words for what happens in a chat. An error's own message can hold anything, so customers get these."""

import logging
from dataclasses import dataclass

from django.utils.functional import Promise
from django.utils.translation import gettext_lazy as _

from ..core.errors import AgentsError, TooMany

logger = logging.getLogger(__name__)

WAITING = _("A member of our team needs to look at this. You can leave, and find the outcome here later.")
ANSWER_FIRST = _("Please answer this first: %(question)s")
STOPPED = _("Stopped.")
FAILURES = {
    "failed": _("Something went wrong, and there is no answer. Please try again."),
    "blocked": _("Sorry, the assistant cannot help with that."),
    "limit": _("The assistant is not available right now. Please try again later."),
}
_KINDS = {"blocked": "blocked", "account_limit": "limit", "visitor_limit": "limit"}


@dataclass
class Refusal(Exception):
    """A request that was not carried out, in words that a customer may read."""

    status: int
    code: str
    message: str | Promise
    retry_after: int | None = None


def not_found() -> Refusal:
    return Refusal(404, "not_found", _("There is no such chat."))


def kind_of(error_code: str) -> str:
    return _KINDS.get(error_code, "failed")


def refusal_of(error: AgentsError) -> Refusal:
    """Reword an error of the runtime. Its own message goes to the log, since the site's staff may have to act."""
    if (kind := kind_of(error.code)) == "blocked":
        return Refusal(400, kind, FAILURES[kind])
    if error.code != "visitor_limit":  # That is logged once a day, and not for each message of a flood.
        logger.warning("A chat message was refused: %s", error.message)
    if isinstance(error, TooMany):
        return Refusal(429, "limit", FAILURES["limit"], error.retry_after)
    return Refusal(503, "unavailable", FAILURES["limit"])
