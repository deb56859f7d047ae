"""What a reply cost, in US dollars. An unknown price is None, never zero."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from ..clouds.routes import CloudProfile
from ..clouds.settings import AZURE, BEDROCK, MANTLE, VERTEX
from ..profiles import Profile
from ..types import Usage
from .rates import cost_at

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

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
    if (listed := _listed(profile)) is None:
        return None
    try:
        return cost_at(listed.get_prices(datetime.now(UTC)), usage)
    except (LookupError, ValueError):
        return None


def is_priced(profile: Profile) -> bool:
    return cost_of(Usage(input_tokens=1, output_tokens=1), profile) is not None


def listed_models(vendor: str) -> list[str]:
    from genai_prices.data_snapshot import get_snapshot

    hosts = (host for host in get_snapshot().providers if host.id == _NAMES.get(vendor, vendor))
    return [model.id for host in hosts for model in host.models if not model.deprecated]


def context_size(profile: Profile) -> int | None:
    listed = None if profile.context_size else _listed(profile)
    return listed.context_window if listed else profile.context_size


def _listed(profile: Profile) -> "ModelInfo | None":
    if profile.vendor in ("ollama", "compatible"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    seller = profile.cloud if isinstance(profile, CloudProfile) else profile.vendor
    model = profile.model.removeprefix("google/") if seller == VERTEX else profile.model
    try:
        return get_snapshot().find_provider_model(model, None, _NAMES.get(seller, seller), None)[1]
    except (LookupError, ValueError):
        return None


def total_cost(costs: Sequence[Decimal | None]) -> Decimal | None:
    return None if None in costs else sum(filter(None, costs), Decimal(0))
