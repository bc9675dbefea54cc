"""Finds a model's tariff: in the config, else in the built-in list, else `unknown_model_price`."""

import asyncio
import sys
import time
from decimal import Decimal
from functools import lru_cache
from importlib import import_module

from runbrake import money
from runbrake.config.policy import by_name
from runbrake.config.schema import Config, Price, Upstream
from runbrake.core.types import MAX_NAME
from runbrake.pricing.rates import Rates, Tariff

WEB_SEARCH_USD = 10
"""Per thousand, where a price does not say. It is what OpenAI and Anthropic charge."""
_NOWHERE = Upstream(kind="openai", url="http://unknown.invalid")
_PRICE_LIST = "runbrake.pricing.price_list"


def priced_as(upstream: Upstream, model: str) -> str:
    return by_name(upstream.models, model) or model


def _own_price(config: Config, upstream: Upstream, model: str) -> Price | None:
    return config.prices.get(model) or by_name(config.prices, priced_as(upstream, model))


async def tariff_for(config: Config, upstream: Upstream, model: str) -> Tariff | None:
    is_loaded = hasattr(sys.modules.get(_PRICE_LIST), "tariff")
    if not is_loaded and config.dollar and not _own_price(config, upstream, model):
        await asyncio.to_thread(import_module, _PRICE_LIST)  # streams go on flowing meanwhile
    return _find(config, upstream, model)


def tariff_anywhere(config: Config, model: str) -> Tariff | None:
    """For a model whose upstream is not known."""
    aliased = (each for each in config.upstreams.values() if by_name(each.models, model))
    return _find(config, next(aliased, _NOWHERE), model)


def _find(config: Config, upstream: Upstream, model: str) -> Tariff | None:
    name = priced_as(upstream, model)
    web_search = int(WEB_SEARCH_USD * money.UNIT * (config.dollar or 1))
    if price := _own_price(config, upstream, model):
        return _flat(price, web_search)
    minute = time.time() // 60 * 60
    if config.dollar and (
        listed := _listed(name[:MAX_NAME], upstream.url, upstream.kind, config.dollar, web_search, minute)
    ):
        return listed
    return _flat(config.unknown_model_price, web_search) if config.unknown_model_price else None


@lru_cache(maxsize=1024)
def _listed(model: str, url: str, kind: str, dollar: Decimal, web_search: int, now: float) -> Tariff | None:
    from runbrake.pricing import price_list

    info = price_list.find(model, url, kind)
    return price_list.tariff(info, dollar, web_search, now) if info else None


@lru_cache(maxsize=1024)
def _flat(price: Price, web_search: int) -> Tariff:
    rates = Rates.filled(dict(price), web_search)
    return Tariff(lambda _tokens, _tier: rates, price.max_output)
