"""Rates, and the cost of a usage at them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

from runbrake.core.types import Usage

Tier = Mapping[str, str]
"""What selects a dearer or cheaper service, such as `service_tier`."""


class Rates(NamedTuple):
    """Per million tokens; searches and `request` are per thousand."""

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
        """A kind of token with no rate of its own costs as much as its plain kind."""
        known = {name: rate for name, rate in given.items() if rate is not None and name in cls._fields}
        read, written = known.get("input", 0), known.get("output", 0)
        cache_write = known.get("cache_write", read)
        # Providers that charge for an hour's cache charge twice the input rate.
        plain = cls(
            read,
            written,
            read,
            cache_write,
            max(cache_write, 2 * read),
            read,
            written,
            written,
            web_search,
            web_search // 4,
            0,
        )
        return plain._replace(**known)

    def cost(self, usage: Usage) -> int:
        """Rounded up to a whole billionth."""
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
        """As if all input were written to a cache of that life, where that is dearer, and all output were reasoning."""
        written = self.cache_write_1h if cache_seconds >= 3600 else self.cache_write if cache_seconds else 0
        return self._replace(input=max(self.input, written), output=max(self.output, self.reasoning))


class Tariff(NamedTuple):
    rates: Callable[[int, Tier], Rates]
    """For a call with so many input tokens: a long context can cost more."""
    max_output: int | None = None

    def cost(self, usage: Usage, tier: Tier) -> int:
        return self.rates(usage.input, tier).cost(usage) if usage.tokens else 0
