"""Reads prices, in USD, from a list in the form of the genai-prices package. It never goes online.

That package is slow and large to import, so this module is imported only when a model has no price in the config.
"""

import math
import re
from bisect import bisect_left
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices

from runbrake import money
from runbrake.pricing import names
from runbrake.pricing.endpoint import Endpoint
from runbrake.pricing.rates import Rates, Tariff, Tier

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "image_input": "input_image_mtok",
    "image_output": "output_image_mtok",
    "video_input": "input_video_mtok",
    "video_output": "output_video_mtok",
    "cached_audio": "cache_audio_read_mtok",
    "cached_image": "cache_image_read_mtok",
    "reasoning": "output_reasoning_mtok",
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
    "request": "requests_kcount",
}
"""The package's name for each field of `Rates`."""
_PRIORITY = ("service_tier", "priority")
_FLEX = ("service_tier", "flex")
_TIERS_OF_GEMINI = {_PRIORITY: Decimal("1.8"), _FLEX: Decimal("0.5")}
"""The multiples that the list has for the latest Gemini models. It gives none for the earlier ones."""
_TIERS_ON_BEDROCK = {_PRIORITY: Decimal("1.75"), _FLEX: Decimal("0.5")}
"""The multiples on Bedrock's price page."""
_DEARER_IN_A_REGION = re.compile(r"claude-[a-z]|gemini-[3-9](?!.*preview)")
"""The list's ids for Claude 4.5 and Gemini 3 on Vertex, and for later models."""


class PriceList:
    def __init__(self, providers: list[Provider]) -> None:
        self.providers = providers
        # Each list has its own cache, which goes when a newer list replaces it.
        self.tariff = lru_cache(maxsize=1024)(self._tariff)

    def _tariff(self, model: str, endpoint: Endpoint, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
        """Find a model's tariff. The package's own look-up is not used, because it caches without a bound."""
        for provider, name in names.candidates(self.providers, model.lower(), endpoint):
            info = provider.find_model(name, all_providers=self.providers)
            if info:
                return _tariff_of(provider, info, dollar, web_search, now)
        return None


def built_in() -> PriceList:
    return PriceList(get_snapshot().providers)


def _tariff_of(seller: Provider, info: ModelInfo, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
    """Return a model's tariff at a time, since prices change by date and some by the hour.

    Return None if the list has the model but no price for it.
    """
    when = datetime.fromtimestamp(now, UTC)
    standard = vars(info.get_prices(when))
    if standard.get("input_mtok") is None:
        return None
    listed_tiers = {(key, str(value)) for variant in info.price_variants or () for key, value in variant.when.items()}
    factors = {tier: factor for tier, factor in _usual_tiers(seller, info).items() if tier not in listed_tiers}

    @lru_cache(maxsize=16)
    def by_length(tier: tuple[tuple[str, str], ...]) -> tuple[list[int], list[Rates]]:
        """Return the input lengths past which a price changes, and the rates up to each and past the last."""
        prices = vars(info.get_prices(when, dict(tier)))
        thresholds = _thresholds(prices)
        lengths = [0] + [threshold + 1 for threshold in thresholds]
        found = [_rates_at(prices, length, dollar, web_search) for length in lengths]
        for each in factors.keys() & tier:
            found = [rates.with_tokens_times(factors[each]) for rates in found]
        return thresholds, found

    def rates(input_tokens: int, tier: Tier) -> Rates:
        thresholds, found = by_length(tuple(tier.items()))
        return found[bisect_left(thresholds, input_tokens)]

    return Tariff(
        rates,
        tiers={*listed_tiers, *factors},
        lacks_output=standard.get("output_mtok") is None,
        is_dearer_in_a_region=bool(_DEARER_IN_A_REGION.match(info.id)),
    )


def _usual_tiers(seller: Provider, info: ModelInfo) -> dict[tuple[str, str], Decimal]:
    """Return what each tier of service multiplies a model's prices by, for when the list does not say."""
    if seller.id == "aws":
        return _TIERS_ON_BEDROCK
    if info.id.startswith("gemini"):
        return _TIERS_OF_GEMINI
    return {}


def _thresholds(prices: dict[str, Any]) -> list[int]:
    tiered = [price for price in prices.values() if isinstance(price, TieredPrices)]
    return sorted({tier.start for price in tiered for tier in price.tiers})


def _rates_at(prices: dict[str, Any], input_tokens: int, dollar: Decimal, web_search: int) -> Rates:
    """Convert the prices of a call of this length into the config's currency."""
    given = {}
    for name, key in _KEYS.items():
        usd = _price_at(prices.get(key), input_tokens)
        if usd is not None:
            given[name] = math.ceil(usd * dollar * money.UNIT)
    return Rates.filled(given, web_search)


def _price_at(price: Decimal | TieredPrices | None, input_tokens: int) -> Decimal | None:
    if not isinstance(price, TieredPrices):
        return price
    for tier in reversed(price.tiers):
        if input_tokens > tier.start:
            return tier.price
    return price.base
