"""Limits on what a run, or a delegation, may spend."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from .errors import ConfigurationError
from .validation import Checked, Seconds, explain

MAX_DECIMAL_PLACES = 100


def _printable(amount: Decimal) -> Decimal:
    # The bounds on its value let 0e-100000000 through, which is 100 MB when written out.
    if abs(int(amount.as_tuple().exponent)) > MAX_DECIMAL_PLACES:
        raise ValueError(f"write it as a plain amount, such as 0.25, with at most {MAX_DECIMAL_PLACES} decimal places")
    return amount


_Count = Annotated[int, Field(ge=0, le=10**15, strict=True)]
_Dollars = Annotated[Decimal, Field(ge=0, le=10**9), AfterValidator(_printable)]


class Budget(Checked):
    """Limits on a run or a delegation, all optional. Cost is in US dollars, and time in seconds."""

    max_calls: _Count | None = None
    max_tokens: _Count | None = None
    max_cost: _Dollars | None = None
    max_duration: Seconds | None = None
    timeout: Seconds | None = None
    on_exceeded: Literal["refuse", "raise"] = "refuse"

    def __init__(self, /, **limits: Any) -> None:
        try:
            super().__init__(**limits)
        except ValidationError as error:
            raise ConfigurationError(explain(error)) from None

    @property
    def limits_spend(self) -> bool:
        return self.max_tokens is not None or self.max_cost is not None

    def describe(self) -> str:
        parts = [
            (self.max_tokens, "{:,} tokens"),
            (self.max_cost, "${:f}"),
            (self.max_calls, "{:,} calls"),
            (self.max_duration, "{:g} s"),
            (self.timeout, "{:g} s a call"),
        ]
        return ", ".join(wording.format(value) for value, wording in parts if value is not None) or "no limits"

    def reached(self, tokens: int, cost: Decimal) -> str:
        """Describe the limit that this spend has reached. Return "" if it has reached none."""
        if self.max_tokens is not None and tokens >= self.max_tokens:
            return f"max_tokens of {self.max_tokens} is used up ({tokens} spent)"
        if self.max_cost is not None and cost >= self.max_cost:
            return f"max_cost of ${self.max_cost:f} is used up (${cost.normalize():f} spent)"
        return ""
