"""The built-in prices, in USD, from the data in the genai-prices package. It never goes online.

That package takes 0.3 s and 26 MB to import, so this module is imported only when a model has no price in the config.
"""

import math
import re
from bisect import bisect_left
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from runbrake import money
from runbrake.pricing.rates import Rates, Tariff, Tier

_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "reasoning": "output_reasoning_mtok",
    "web_search": "web_searches_kcount",
    "file_search": "storage_searches_kcount",
    "request": "requests_kcount",
}
_PROVIDERS = get_snapshot().providers


def find(model: str, url: str, kind: str) -> ModelInfo | None:
    """By the provider at that address, else by the model's maker. The package's own look-up caches without a bound."""
    name = model.lower()
    maker, _, bare = name.rpartition("/")
    candidates = [
        *((provider, name) for provider in _PROVIDERS if re.match(provider.api_pattern, url)),
        *((provider, bare) for provider in _PROVIDERS if provider.id == maker),
        *((provider, name) for provider in _PROVIDERS if provider.model_match and provider.model_match.is_match(name)),
        *((provider, name) for provider in _PROVIDERS if provider.id == {"gemini": "google"}.get(kind, kind)),
    ]
    return next(
        filter(None, (provider.find_model(ref, all_providers=_PROVIDERS) for provider, ref in candidates)), None
    )


def tariff(info: ModelInfo, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
    """At that time: prices change by date, and some by the hour. None if the list has the model and no price for it."""
    when = datetime.fromtimestamp(now, UTC)
    if info.get_prices(when).input_mtok is None:
        return None

    @lru_cache(maxsize=16)
    def by_length(tier: tuple[tuple[str, str], ...]) -> tuple[list[int], list[Rates]]:
        """The lengths past which a price changes, and the rates up to each and past the last."""
        prices = vars(info.get_prices(when, dict(tier)))
        starts = sorted(
            {each.start for price in prices.values() if isinstance(price, TieredPrices) for each in price.tiers}
        )
        return starts, [at_length(prices, length) for length in (0, *(start + 1 for start in starts))]

    def at_length(prices: dict[str, Any], input_tokens: int) -> Rates:
        given = {name: _at_length(prices.get(key), input_tokens) for name, key in _KEYS.items()}
        return Rates.filled(
            {name: math.ceil(usd * dollar * money.UNIT) for name, usd in given.items() if usd is not None}, web_search
        )

    def rates(input_tokens: int, tier: Tier) -> Rates:
        starts, found = by_length(tuple(tier.items()))
        return found[bisect_left(starts, input_tokens)]

    return Tariff(rates)


def _at_length(price: Decimal | TieredPrices | None, input_tokens: int) -> Decimal | None:
    if not isinstance(price, TieredPrices):
        return price
    return next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
