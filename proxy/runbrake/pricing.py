"""What a model call costs."""

from runbrake.config.policy import by_name
from runbrake.config.schema import Config, Price
from runbrake.core.terms import Usage

_MILLION = 10**6


def price_of(config: Config, model: str) -> Price | None:
    return by_name(config.prices, model) or config.unknown_model_price


def cost(price: Price | None, usage: Usage) -> int:
    """Rounded up to a whole billionth. A cached token without a rate of its own costs as much as any input."""
    if price is None:
        return 0
    total = (
        max(0, usage.input - usage.cache_read - usage.cache_write) * price.input
        + usage.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + usage.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + usage.output * price.output
    )
    return -(-total // _MILLION)
