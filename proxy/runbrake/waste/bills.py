"""What one model call cost, and what each stretch of its prompt cost."""

from decimal import Decimal

from runbrake import money
from runbrake.core.views.trace import Traced
from runbrake.pricing.rates import Tariff

_MILLION = 10**6


class Bill:
    """A provider reads the start of a prompt from its cache, writes the next part to it, and bills the rest in full.

    So a token's position tells its rate. The rates here are for one token, and are all 0 if the model has no price.
    """

    def __init__(self, entry: Traced, tariff: Tariff | None) -> None:
        usage = entry.usage
        charged = int(Decimal(entry.cost) * money.UNIT)
        self.has_rates = tariff is not None
        self.cost: int | None = None
        """What the call was charged or, where a recording does not say, what its usage costs. None if neither tells."""
        if charged or entry.is_cost_fixed:
            self.cost = charged
        self.input_rate = self.read_rate = self.write_rate = 0.0
        self._read_until = usage.cache_read
        self._written_until = usage.cache_read + usage.cache_write
        if tariff is None:
            return

        listed = tariff.cost(usage, {})
        if self.cost is None:
            self.cost = listed
        # A discount or a dearer tier changes all rates alike. A reported cost may hold fees, which no token explains.
        factor = self.cost / listed if listed else 0
        if entry.is_cost_fixed:
            factor = min(1, factor)
        rates = tariff.rates_for(usage.input, {})
        long_lived = min(1, usage.cache_write_1h / max(1, usage.cache_write))
        write_rate = rates.cache_write_1h * long_lived + rates.cache_write * (1 - long_lived)
        self.input_rate = rates.input * factor / _MILLION
        self.read_rate = rates.cache_read * factor / _MILLION
        self.write_rate = write_rate * factor / _MILLION

    def paid_for(self, start: float, end: float) -> float:
        """Return what the tokens between two positions of the prompt cost."""
        if end <= self._read_until:
            return (end - start) * self.read_rate
        if start >= self._written_until:
            return (end - start) * self.input_rate
        read = max(0, self._read_until - start)
        plain = max(0, end - self._written_until)
        return read * self.read_rate + plain * self.input_rate + (end - start - read - plain) * self.write_rate

    def above_the_cached_rate(self, start: float, end: float) -> float:
        """Return how much less those tokens would have cost, had they all been read from the cache."""
        return self.paid_for(start, end) - (end - start) * self.read_rate
