"""Reads the built-in prices, in USD, from the data in the genai-prices package. It never goes online.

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
from genai_prices.types import ModelInfo, Provider, TieredPrices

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
"""The package's name for each field of `Rates`."""
_PROVIDERS = get_snapshot().providers


def find(model: str, url: str, kind: str) -> ModelInfo | None:
    """Find a model in the list. The package's own look-up is not used, because it caches without a bound."""
    for provider, name in _candidates(model.lower(), url, kind):
        if info := provider.find_model(name, all_providers=_PROVIDERS):
            return info
    return None


def _candidates(model: str, url: str, kind: str) -> list[tuple[Provider, str]]:
    """List the providers that may sell a model, the likeliest first, each with the name to ask it for."""
    maker, _, bare_name = model.rpartition("/")
    owner_of_format = "google" if kind == "gemini" else kind
    at_the_url = [(each, model) for each in _PROVIDERS if re.match(each.api_pattern, url)]
    in_the_name = [(each, bare_name) for each in _PROVIDERS if each.id == maker]
    by_family = [(each, model) for each in _PROVIDERS if each.model_match and each.model_match.is_match(model)]
    by_format = [(each, model) for each in _PROVIDERS if each.id == owner_of_format]
    return at_the_url + in_the_name + by_family + by_format


def tariff(info: ModelInfo, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
    """Return a model's tariff at a time, since prices change by date and some by the hour.

    Return None if the list has the model but no price for it.
    """
    when = datetime.fromtimestamp(now, UTC)
    if info.get_prices(when).input_mtok is None:
        return None

    @lru_cache(maxsize=16)
    def by_length(tier: tuple[tuple[str, str], ...]) -> tuple[list[int], list[Rates]]:
        """Return the input lengths past which a price changes, and the rates up to each and past the last."""
        prices = vars(info.get_prices(when, dict(tier)))
        thresholds = _thresholds(prices)
        lengths = [0] + [threshold + 1 for threshold in thresholds]
        return thresholds, [_rates_at(prices, length, dollar, web_search) for length in lengths]

    def rates(input_tokens: int, tier: Tier) -> Rates:
        thresholds, found = by_length(tuple(tier.items()))
        return found[bisect_left(thresholds, input_tokens)]

    return Tariff(rates)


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
