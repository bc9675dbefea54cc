"""Finds a model's tariff: in the config, else in the built-in list, else `unknown_model_price`."""

import asyncio
import sys
import time
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from importlib import import_module

from runbrake import money
from runbrake.config.policy import by_name
from runbrake.config.schema import Config, Price, Upstream
from runbrake.core.types import MAX_NAME
from runbrake.pricing.rates import Rates, Tariff

WEB_SEARCH_USD = 10
"""The price of a thousand searches, where a model's price does not say. It is what OpenAI and Anthropic charge."""
UNKNOWN_UPSTREAM = Upstream(kind="openai", url="http://unknown.invalid")
_PRICE_LIST = "runbrake.pricing.price_list"


def _own_price(config: Config, upstream: Upstream, model: str) -> Price | None:
    return config.prices.get(model) or by_name(config.prices, upstream.priced_as(model))


async def load_for(config: Config, upstream: Upstream, models: Iterable[str]) -> None:
    """Load the built-in list if these models need it. That is slow, so streams go on flowing meanwhile."""
    is_loaded = hasattr(sys.modules.get(_PRICE_LIST), "tariff")
    if is_loaded or not config.dollar:
        return
    if not all(_own_price(config, upstream, model) for model in models):
        await asyncio.to_thread(import_module, _PRICE_LIST)


def tariff_anywhere(config: Config, model: str) -> Tariff | None:
    """Find the tariff of a model whose upstream is not known."""
    aliased = (upstream for upstream in config.upstreams.values() if by_name(upstream.models, model))
    return tariff_for(config, next(aliased, UNKNOWN_UPSTREAM), model)


def tariff_for(config: Config, upstream: Upstream, model: str) -> Tariff | None:
    web_search = int(WEB_SEARCH_USD * money.UNIT * (config.dollar or 1))
    price = _own_price(config, upstream, model)
    if price:
        return _flat(price, web_search)
    if config.dollar:
        # A listed price can depend on the time, so it is cached for a minute.
        minute = time.time() // 60 * 60
        name = upstream.priced_as(model)[:MAX_NAME]
        listed = _listed(name, upstream.url, upstream.kind, config.dollar, web_search, minute)
        if listed:
            return listed
    if config.unknown_model_price:
        return _flat(config.unknown_model_price, web_search)
    return None


@lru_cache(maxsize=1024)
def _listed(model: str, url: str, kind: str, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
    from runbrake.pricing import price_list

    info = price_list.find(model, url, kind)
    return price_list.tariff(info, dollar, web_search, now) if info else None


@lru_cache(maxsize=1024)
def _flat(price: Price, web_search: int) -> Tariff:
    rates = Rates.filled(dict(price), web_search)
    return Tariff(lambda _tokens, _tier: rates, price.max_output)
