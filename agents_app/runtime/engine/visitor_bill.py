"""What one model request counts for against the visitors' daily limit.

A visitor can stop a reply before the provider has reported its usage. Such a request is charged a high guess.
"""

from dataclasses import dataclass
from decimal import Decimal

from ...core.files.preparing import Prepared
from ...core.llm.fitting.file_limits import load_of
from ...core.llm.prices import cost_of
from ...core.llm.profiles import Profile
from ...core.llm.types import ModelError, Request, Usage
from ...models import Run, VisitorSpend
from ..state.account_limits.standing import Amount
from ..state.visitors import Visitors

_TOKENS_A_SECOND = 200
_STOPPED_REPLY_TOKENS = 4096


@dataclass(frozen=True)
class Ending:
    usage: Usage | None
    error: ModelError | None
    is_abandoned: bool
    seconds: float


class VisitorBill:
    def __init__(
        self, visitors: Visitors, spend: VisitorSpend, run: Run, *, estimate: Usage, at_most: Usage, profile: Profile
    ) -> None:
        """Charge the estimate. The caller holds the visitors' lock."""
        self.visitors, self.estimate, self.at_most, self.profile = visitors, estimate, at_most, profile
        self.charge = visitors.charge_request(
            spend, run, estimate=self._priced(estimate), at_most=self._priced(at_most)
        )
        self.prompt_tokens: int | None = None
        """A high guess at the prompt. None until the request is sent."""
        self.has_text = False

    def sending(self, request: Request) -> None:
        """Note the request, which now has its files' contents."""
        files = (file for message in request.messages for file in message.media if isinstance(file, Prepared))
        # A visitor chooses the text, and some text takes a token for each character.
        in_files = sum(max(load_of(file).tokens, len(file.text)) for file in files)
        self.prompt_tokens = min(self.estimate.input_tokens * 4 + in_files, self.at_most.input_tokens)

    def settle(self, ending: Ending) -> None:
        self.visitors.settle(self.charge, self._used(ending))

    def release(self) -> None:
        """Settle a request that has no outcome. It is safe to call again, and after `settle`."""
        used = Amount() if self.prompt_tokens is None else self.charge.amount
        self.visitors.settle(self.charge, used, only_if_reserved=True)

    def _used(self, ending: Ending) -> Amount:
        usage, kind = ending.usage or Usage(), ending.error and ending.error.kind
        broke_off = kind in ("stream", "connection")
        # An outage at the provider must not spend the day.
        if self.prompt_tokens is None or kind == "http" or (broke_off and not self.has_text):
            return self._priced(usage)
        if usage.tokens and not (ending.is_abandoned or broke_off or kind == "timeout"):
            return self._priced(usage)
        written = min(round(ending.seconds * _TOKENS_A_SECOND), self.at_most.output_tokens)
        least = self.estimate.output_tokens
        if ending.is_abandoned:  # With a large `max_tokens`, a few presses of Stop would otherwise spend the day.
            least = min(least, _STOPPED_REPLY_TOKENS)
        output = max(least, written, usage.output_tokens)
        return self._priced(Usage(input_tokens=usage.input_tokens or self.prompt_tokens, output_tokens=output))

    def _priced(self, usage: Usage) -> Amount:
        """A model without a known price counts by its tokens alone."""
        cost = cost_of(usage, self.profile) if usage.cost is None and usage.tokens else usage.cost
        return Amount(usage.tokens, cost or Decimal(0))
