import random
from decimal import Decimal, localcontext

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, Tier, TieredPrices

from agents_app import OpenAIModel, Usage
from agents_app.core.llm.prices import cost_of
from agents_app.core.llm.prices.rates import cost_at


def listed_prices():
    for host in get_snapshot().providers:
        for model in host.models:
            yield from [model.prices] if isinstance(model.prices, ModelPrice) else (p.prices for p in model.prices)


def test_every_listed_price_gives_the_librarys_own_cost():
    chance = random.Random(1)
    narrow = TieredPrices(base=Decimal(1), tiers=[Tier(start=10, price=Decimal(2)), Tier(start=11, price=Decimal(3))])
    distinct = {repr(prices): prices for prices in [*listed_prices(), ModelPrice(input_mtok=narrow)]}
    assert len(distinct) > 100
    for prices in distinct.values():
        starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
        for prompt in (0, chance.randrange(10**6), *(start + more for start in starts for more in (0, 1, 2))):
            read, output = chance.choice([0, prompt, chance.randint(0, prompt)]), chance.randrange(10**5)
            written = chance.randint(0, prompt - read)
            counts = {"input_tokens": prompt, "cache_read_tokens": read, "cache_write_tokens": written}
            expected = prices.calc_price(genai_prices.Usage(**counts, output_tokens=output + 7))["total_price"]

            assert cost_at(prices, Usage(**counts, output_tokens=output, unlisted_tokens=7)) == expected, prices


def test_a_price_that_is_changed_applies_at_once():
    prices, usage = ModelPrice(input_mtok=Decimal(1)), Usage(input_tokens=10**6)
    assert cost_at(prices, usage) == 1
    prices.input_mtok = Decimal(2)
    assert cost_at(prices, usage) == 2


def test_the_callers_decimal_precision_does_not_round_a_cost():
    with localcontext(prec=3):
        assert cost_at(ModelPrice(input_mtok=Decimal("1.2345")), Usage(input_tokens=10**6 + 1)) == Decimal(
            "1.2345012345"
        )


def test_more_cached_tokens_than_the_prompt_has_leave_the_cost_unknown():
    assert cost_of(Usage(input_tokens=1, cache_read_tokens=5), OpenAIModel("gpt-4o").profile) is None
