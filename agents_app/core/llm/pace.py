"""The arithmetic of pacing: how far apart requests must be, under stated limits or after a 429."""

import hashlib
import re
from typing import Annotated

from pydantic import Field

from ..validation import Checked

_Limit = Annotated[int, Field(ge=1, le=10**12)]
# Stay a little under a limit, because requests do not arrive exactly as they were spaced.
MINUTE = 60 * 1.04
_FIRST_GAP, _WIDEST_GAP, _NARROWEST_GAP = 0.25, 20.0, 0.01


class RateLimits(Checked):
    requests_per_minute: _Limit | None = None
    tokens_per_minute: _Limit | None = None
    max_concurrent: _Limit | None = None

    def __bool__(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute or self.max_concurrent)

    @property
    def request_seconds(self) -> float:
        return MINUTE / self.requests_per_minute if self.requests_per_minute else 0

    def token_seconds(self, tokens: int) -> float:
        """Return the share of the minute that these tokens take. No request can take more than all of it."""
        return min(tokens / self.tokens_per_minute, 1) * MINUTE if self.tokens_per_minute else 0

    def describe(self) -> str:
        parts = [
            (self.requests_per_minute, "{:,} request{} a minute"),
            (self.tokens_per_minute, "{:,} token{} a minute"),
            (self.max_concurrent, "{:,} request{} at once"),
        ]
        return " and ".join(wording.format(value, "" if value == 1 else "s") for value, wording in parts if value)


def name_of(provider: str, account: str) -> str:
    """Return the name under which requests are paced. Providers count by key, so an account's own is paced apart."""
    return f"{hashlib.sha256(account.encode()).hexdigest()[:16]}@{provider}" if account else provider


def without_account(name: str) -> str:
    return re.sub(r"^[0-9a-f]{16}@", "", name)


def widened(gap: float) -> float:
    """Return the seconds to leave between requests after a 429. `gap` is 0 if the model was not slowed."""
    return min(gap * 1.5, _WIDEST_GAP) if gap else _FIRST_GAP


def narrowed(gap: float) -> float:
    """Return the gap after a request was served, or 0 once it is too small to matter."""
    # The added term lets a very slow pace recover in tens of requests, where a factor alone would take hundreds.
    per_second = 1.03 / gap + 0.03
    return 1 / per_second if 1 / per_second > _NARROWEST_GAP else 0
