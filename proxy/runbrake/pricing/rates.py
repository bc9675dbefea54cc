"""Works out what a call's usage costs at a model's rates."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from runbrake.core.types import Usage

Tier = Mapping[str, str]
"""What selects a dearer or cheaper service, such as `service_tier`."""


class Rates(NamedTuple):
    """A model's prices. Tokens are priced per million, and searches and `request` per thousand."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    audio_input: int
    audio_output: int
    reasoning: int
    web_search: int
    file_search: int
    request: int

    @classmethod
    def filled(cls, given: Mapping[str, int | None], web_search: int) -> Self:
        """Fill in the rates that are not given. A kind of token with none costs as much as its plain kind."""
        known = {name: rate for name, rate in given.items() if rate is not None and name in cls._fields}
        input_rate = known.get("input", 0)
        output_rate = known.get("output", 0)
        cache_write = known.get("cache_write", input_rate)
        defaults = cls(
            input=input_rate,
            output=output_rate,
            cache_read=input_rate,
            cache_write=cache_write,
            # Providers that charge for an hour's cache charge twice the input rate.
            cache_write_1h=max(cache_write, 2 * input_rate),
            audio_input=input_rate,
            audio_output=output_rate,
            reasoning=output_rate,
            web_search=web_search,
            file_search=web_search // 4,
            request=0,
        )
        return defaults._replace(**known)

    def cost(self, usage: Usage) -> int:
        """Return what a usage costs, rounded up to a whole billionth."""
        # The counts of input and output include their special kinds, which have their own rates.
        total = (
            max(0, usage.input - usage.cache_read - usage.cache_write - usage.audio_input) * self.input
            + usage.cache_read * self.cache_read
            + max(0, usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.audio_input * self.audio_input
            + max(0, usage.output - usage.audio_output - usage.reasoning) * self.output
            + usage.audio_output * self.audio_output
            + usage.reasoning * self.reasoning
            + (usage.searches * self.web_search + usage.file_searches * self.file_search + self.request) * 1000
        )
        return -(-total // 10**6)

    def at_worst(self, cache_seconds: int) -> "Rates":
        """Return the dearest rates that a call can meet, if it may write to a cache that lasts so long.

        All input is taken to be written to that cache, and all output to be reasoning, where those are dearer.
        """
        input_rate = self.input
        if cache_seconds >= 3600:
            input_rate = max(input_rate, self.cache_write_1h)
        elif cache_seconds:
            input_rate = max(input_rate, self.cache_write)
        return self._replace(input=input_rate, output=max(self.output, self.reasoning))


class Tariff(NamedTuple):
    """All of a model's prices: the rates for any length of input and any tier of service."""

    rates: Callable[[int, Tier], Rates]
    """It gives the rates for a call with so many input tokens, since a long context can cost more."""
    max_output: int | None = None

    def cost(self, usage: Usage, tier: Tier) -> int:
        if not usage.tokens:
            return 0
        return self.rates(usage.input, tier).cost(usage)
