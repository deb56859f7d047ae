"""What a reply cost, in US dollars. An unknown price is None, never zero."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from .clouds.routes import CloudProfile
from .clouds.settings import AZURE, BEDROCK, MANTLE, VERTEX
from .profiles import Profile
from .types import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_MILLION = 1_000_000
# What genai-prices calls a vendor or a cloud.
_NAMES = {"gemini": "google", AZURE: "azure", BEDROCK: "aws", MANTLE: "aws", VERTEX: "google"}


def cost_of(usage: Usage, profile: Profile) -> Decimal | None:
    """Price the usage. The profile's prices win, then the cost that the provider reported, then genai-prices."""
    if profile.input_price is not None and profile.output_price is not None:
        read, write = profile.cache_read_price, profile.cache_write_price
        fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            fresh * profile.input_price
            + usage.cache_read_tokens * (profile.input_price if read is None else read)
            + usage.cache_write_tokens * (profile.input_price if write is None else write)
            + (usage.output_tokens + usage.unlisted_tokens) * profile.output_price
        ) / _MILLION
    if usage.cost is not None:
        return usage.cost
    listed = _listed(usage, profile)
    return listed.total_price if listed else None


def is_priced(profile: Profile) -> bool:
    return cost_of(Usage(input_tokens=1, output_tokens=1), profile) is not None


def listed_models(vendor: str) -> list[str]:
    from genai_prices.data_snapshot import get_snapshot

    hosts = (host for host in get_snapshot().providers if host.id == _NAMES.get(vendor, vendor))
    return [model.id for host in hosts for model in host.models if not model.deprecated]


def context_size(profile: Profile) -> int | None:
    listed = None if profile.context_size else _listed(Usage(), profile)
    return listed.model.context_window if listed else profile.context_size


def _listed(usage: Usage, profile: Profile) -> "PriceCalculation | None":
    if profile.vendor in ("ollama", "compatible"):
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens + usage.unlisted_tokens,
        cache_read_tokens=usage.cache_read_tokens or None,
        cache_write_tokens=usage.cache_write_tokens or None,
    )
    seller = profile.cloud if isinstance(profile, CloudProfile) else profile.vendor
    model = profile.model.removeprefix("google/") if seller == VERTEX else profile.model
    try:
        return genai_prices.calc_price(counts, model, provider_id=_NAMES.get(seller, seller))
    except (LookupError, ValueError):
        return None


def total_cost(costs: Sequence[Decimal | None]) -> Decimal | None:
    return None if None in costs else sum(filter(None, costs), Decimal(0))
