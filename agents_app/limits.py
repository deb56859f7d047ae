"""Limits on what one user may send, and the HTTP status of a refusal. The API, the pages and MCP share them."""

import logging
import time
from typing import Any

from django.core.cache import cache

from . import conf
from .core.errors import AgentsError, Conflict, Forbidden, HookFailed, TooMany

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 2_500_000
MAX_UPLOAD_BYTES = 50_000_000
_WINDOW = 60


def count_write(user: Any) -> None:
    limit = conf.config().writes_per_minute
    if wait := wait_after_counting(f"writes:{user.pk}", limit):
        raise TooMany(f"One user may make {limit:,} writes a minute. Try again in {wait} seconds.", retry_after=wait)


def wait_after_counting(name: str, limit: int) -> int:
    """Count one more in this minute. Return the seconds until the next if that passes the limit, or else 0."""
    window, elapsed = divmod(int(time.time()), _WINDOW)
    key = f"agents_app:{name}:{window}"
    try:
        count = 1 if cache.add(key, 1, 2 * _WINDOW) else cache.incr(key)
    except Exception as error:  # A cache that is down must not keep people from cancelling a run.
        logger.warning("Writes are not being counted, because the cache failed: %s", error)
        return 0
    return _WINDOW - elapsed if count > limit else 0


def status_of(error: AgentsError) -> int:
    """The HTTP status of a refusal."""
    if error.code in ("unknown_thread", "not_found"):
        return 404
    statuses = {Forbidden: 403, Conflict: 409, TooMany: 429, HookFailed: 500}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), 400)
