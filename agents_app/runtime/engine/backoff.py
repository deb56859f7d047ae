"""Decides whether to retry a failed model request, and how long to wait first."""

import random

from ...core.llm.types import ModelError

DEFAULT_RETRIES = 5
RATE_LIMIT_RETRIES = 20
"""Enough to outlast a minute's limit several times over, even if each refusal names a very short delay."""
LONGEST_WAIT_BEFORE_FALLBACK = 30
_RETRIES_BEFORE_FALLBACK = 2
_LONGEST_WAIT = 3600
# A provider under load keeps naming delays of milliseconds, which would use up the retries in no time.
_DELAYS_TRUSTED = 3


def is_refusal(error: ModelError) -> bool:
    return error.code == "rate_limited"


def delay(error: ModelError, failures: int, refusals: int, retries: int | None, *, has_fallback: bool) -> float | None:
    """Seconds to wait before the same model is tried again, or None if it should not be.

    `failures` counts the failed requests in a row, with this one, and `refusals` those that were rate limited.
    """
    if retries is None and has_fallback:
        retries = _RETRIES_BEFORE_FALLBACK
    elif retries is None:
        # Count the two apart, so that a long rate limit does not use up the retries for a server's error.
        failures, retries = (
            (refusals, RATE_LIMIT_RETRIES) if is_refusal(error) else (failures - refusals, DEFAULT_RETRIES)
        )
    if not error.retryable or failures > retries:
        return None
    # The jitter keeps runs that failed together from retrying together.
    doubling = min(0.5 * 2.0 ** (min(failures, 10) - 1), 60) * random.uniform(0.75, 1)
    if error.retry_after is None:
        return doubling
    if error.retry_after > (LONGEST_WAIT_BEFORE_FALLBACK if has_fallback else _LONGEST_WAIT):
        return None
    return error.retry_after if refusals <= _DELAYS_TRUSTED else max(error.retry_after, doubling)
