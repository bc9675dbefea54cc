"""Finds a model's tariff: in the config, else in the built-in list, else `unknown_model_price`."""

import re
import time
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache, partial

from runbrake import money
from runbrake.config.policy import by_name
from runbrake.config.schema import Config, Price, Upstream
from runbrake.pricing import lists
from runbrake.pricing.endpoint import endpoint_of
from runbrake.pricing.rates import DEARER_MEDIA, Rates, Tariff

WEB_SEARCH_USD = 10
"""The price of a thousand searches, where a model's price does not say. It is what OpenAI and Anthropic charge."""
MAX_LISTED_NAME = 256
"""The bound on a name that is looked up and cached. It leaves room for an ARN."""
UNKNOWN_UPSTREAM = Upstream(kind="openai", url="http://unknown.invalid")
_ONE_SEARCH_A_CALL = re.compile(r"gemini-[12]\.")
"""Google bills these models for a prompt that searches, and later ones for each query."""


def _own_price(config: Config, upstream: Upstream, model: str) -> Price | None:
    name = upstream.priced_as(model)
    price = config.prices.get(model) or by_name(config.prices, name)
    if not price and name.startswith("arn:"):
        return by_name(config.prices, name.rpartition("/")[2])
    return price


async def load_for(config: Config, upstream: Upstream, models: Iterable[str]) -> None:
    """Load the price list if these models need it."""
    if lists.is_loaded(config.price_list) or not config.dollar:
        return
    if not all(_own_price(config, upstream, model) for model in models):
        await lists.load_in_a_thread(config.price_list)


def tariff_anywhere(config: Config, model: str) -> Tariff | None:
    """Find the tariff of a model whose upstream is not known."""
    aliased = (upstream for upstream in config.upstreams.values() if by_name(upstream.models, model))
    return tariff_for(config, next(aliased, UNKNOWN_UPSTREAM), model)


def remembering(config: Config) -> Callable[[str], Tariff | None]:
    """Return `tariff_anywhere` for one config, with a bounded cache, for work that prices many recorded steps."""
    return lru_cache(maxsize=256)(partial(tariff_anywhere, config))


def tariff_for(config: Config, upstream: Upstream, model: str) -> Tariff | None:
    name = upstream.priced_as(model)
    tariff = _first_with_a_price(config, upstream, model, name)
    if tariff and _ONE_SEARCH_A_CALL.search(name):
        return tariff._replace(has_one_search_a_call=True)
    return tariff


def _first_with_a_price(config: Config, upstream: Upstream, model: str, name: str) -> Tariff | None:
    web_search = _web_search(config.dollar or Decimal(1))
    price = _own_price(config, upstream, model)
    if price:
        return _flat(price, web_search)
    if config.dollar:
        # A listed price can depend on the time, so it is cached for a minute.
        minute = time.time() // 60 * 60
        dollar = config.dollar * (1 - upstream.discount)
        prices = lists.get(config.price_list)
        listed = prices.tariff(name[:MAX_LISTED_NAME], endpoint_of(upstream), dollar, _web_search(dollar), minute)
        if listed:
            return listed
    if config.unknown_model_price:
        return _flat(config.unknown_model_price, web_search)._replace(is_for_unknown_models=True)
    return None


def _web_search(dollar: Decimal) -> int:
    return int(WEB_SEARCH_USD * money.UNIT * dollar)


@lru_cache(maxsize=1024)
def _flat(price: Price, web_search: int) -> Tariff:
    given = dict(price)
    rates = Rates.filled(given, web_search)
    media_as_text = [kind for kind in DEARER_MEDIA if given.get(kind) is None]
    return Tariff(lambda _tokens, _tier: rates, price.max_output, media_as_text=media_as_text)
