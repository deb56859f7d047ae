"""Prices a usage as genai-prices does, in a fraction of its time. Under limits, each request is priced several times.

Within one tier, the cost is linear in each kind of token. So the library is asked once what each kind adds.
"""

from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from typing import TYPE_CHECKING

from ..types import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice


@dataclass(frozen=True)
class _Rates:
    base: Decimal
    """The cost of the tier's shortest prompt, with any fee for the request."""
    fresh: Decimal
    cache_read: Decimal
    cache_write: Decimal
    output: Decimal


# The key holds the prices themselves, so that an updated table is noticed.
_known: dict[tuple[str, int], _Rates] = {}


def cost_at(prices: "ModelPrice", usage: Usage) -> Decimal:
    """Raise ValueError if the usage contradicts itself."""
    from genai_prices.types import ModelPrice, TieredPrices

    tiered = (price for price in vars(prices).values() if isinstance(price, TieredPrices))
    floors = {0, *(tier.start + 1 for price in tiered for tier in price.tiers)}
    floor = max((each for each in floors if each <= usage.input_tokens), default=0)
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    output = usage.output_tokens + usage.unlisted_tokens
    is_sound = min(fresh, output, usage.cache_read_tokens, usage.cache_write_tokens) >= 0
    # A subclass may price in any way, and a tier of one length has no rate to measure.
    if type(prices) is not ModelPrice or floor + 1 in floors or not is_sound:
        return _ask(prices, usage.input_tokens, output, usage.cache_read_tokens, usage.cache_write_tokens)
    with localcontext(Context()):
        if (rates := _known.get(key := (repr(prices), floor))) is None:
            rates = _known[key] = _measure(prices, floor)
        cost = rates.base + (fresh - floor) * rates.fresh + output * rates.output
        return cost + usage.cache_read_tokens * rates.cache_read + usage.cache_write_tokens * rates.cache_write


def _measure(prices: "ModelPrice", floor: int) -> _Rates:
    base = _ask(prices, floor)
    return _Rates(
        base=base,
        fresh=_ask(prices, floor + 1) - base,
        cache_read=_ask(prices, floor + 1, read=1) - base,
        cache_write=_ask(prices, floor + 1, written=1) - base,
        output=_ask(prices, floor, output=1) - base,
    )


def _ask(prices: "ModelPrice", prompt: int, output: int = 0, read: int = 0, written: int = 0) -> Decimal:
    from genai_prices import Usage as Counts

    counts = Counts(
        input_tokens=prompt, output_tokens=output, cache_read_tokens=read or None, cache_write_tokens=written or None
    )
    return prices.calc_price(counts)["total_price"]
