"""Decides whether to retry a failed model request, and how long to wait first."""

import random

from ...core.llm.types import ModelError

DEFAULT_RETRIES = 5
_RETRIES_BEFORE_FALLBACK = 2
_LONGEST_WAIT = 3600
_LONGEST_WAIT_BEFORE_FALLBACK = 30


def delay(error: ModelError, failures: int, retries: int | None, *, has_fallback: bool) -> float | None:
    """Seconds to wait before the same model is tried again, or None if it should not be."""
    if retries is None:
        retries = _RETRIES_BEFORE_FALLBACK if has_fallback else DEFAULT_RETRIES
    if not error.retryable or failures > retries:
        return None
    if error.retry_after is not None:
        longest = _LONGEST_WAIT_BEFORE_FALLBACK if has_fallback else _LONGEST_WAIT
        return error.retry_after if error.retry_after <= longest else None
    # The jitter keeps runs that failed together from retrying together.
    return min(0.5 * 2.0 ** (failures - 1), 60) * random.uniform(0.75, 1)
