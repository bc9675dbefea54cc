"""Works out what a call's usage costs at a model's rates."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple, Self

from msgspec.structs import replace

from runbrake.core.types import Unpriced, Usage

Tier = Mapping[str, str]
"""What selects a dearer or cheaper service, such as `service_tier`."""
IN_THE_US = ("inference_geo", "us")
IN_THE_US_FACTOR = Decimal("1.1")
"""Anthropic bills every token at this multiple when inference is kept in the US."""
IN_A_REGION = ("location", "regional")
DEARER_TIERS = (
    ("service_tier", "priority"),
    ("service_tier", "fast"),
    ("service_tier", "ultrafast"),
    ("speed", "fast"),
    ("latency", "optimized"),
)
DEARER_MEDIA = ("audio_input", "audio_output", "image_output", "video_output")
"""The kinds of token that mostly cost several times as much as text."""
_BY_THE_USE = ("web_search", "file_search", "request")


class Rates(NamedTuple):
    """A model's prices. Tokens are priced per million, and searches and `request` per thousand."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    audio_input: int
    audio_output: int
    image_input: int
    image_output: int
    video_input: int
    video_output: int
    cached_audio: int
    cached_image: int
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
        cache_read = known.get("cache_read", input_rate)
        defaults = cls(
            input=input_rate,
            output=output_rate,
            cache_read=cache_read,
            cache_write=cache_write,
            # Providers that charge for a cache of an hour or longer charge twice the input rate.
            cache_write_1h=max(cache_write, 2 * input_rate),
            audio_input=input_rate,
            audio_output=output_rate,
            image_input=input_rate,
            image_output=output_rate,
            video_input=input_rate,
            video_output=output_rate,
            cached_audio=cache_read,
            cached_image=cache_read,
            reasoning=output_rate,
            web_search=web_search,
            file_search=web_search // 4,
            request=0,
        )
        return defaults._replace(**known)

    def cost(self, usage: Usage) -> int:
        """Return what a usage costs, rounded up to a whole billionth."""
        # The counts of input and output include their special kinds, which have their own rates.
        media_input = usage.audio_input + usage.image_input + usage.video_input
        media_output = usage.audio_output + usage.image_output + usage.video_output
        total = (
            max(0, usage.input - usage.cache_read - usage.cache_write - media_input) * self.input
            + max(0, usage.cache_read - usage.cached_audio - usage.cached_image) * self.cache_read
            + usage.cached_audio * self.cached_audio
            + usage.cached_image * self.cached_image
            + max(0, usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.audio_input * self.audio_input
            + usage.image_input * self.image_input
            + usage.video_input * self.video_input
            + max(0, usage.output - media_output - usage.reasoning) * self.output
            + usage.audio_output * self.audio_output
            + usage.image_output * self.image_output
            + usage.video_output * self.video_output
            + usage.reasoning * self.reasoning
            + (usage.searches * self.web_search + usage.file_searches * self.file_search + self.request) * 1000
        )
        return -(-total // 10**6)

    def with_tokens_times(self, factor: Decimal) -> "Rates":
        of_tokens = {name: rate for name, rate in self._asdict().items() if name not in _BY_THE_USE}
        return self._replace(**{name: math.ceil(rate * factor) for name, rate in of_tokens.items()})

    def at_worst(self, cache_seconds: int) -> "Rates":
        """Return the dearest rates that a call can meet, if it may write to a cache that lasts so long.

        All input is taken to be written to that cache, and all output to be of the dearest kind.
        """
        input_rate = self.input
        if cache_seconds >= 3600:
            input_rate = max(input_rate, self.cache_write_1h)
        elif cache_seconds:
            input_rate = max(input_rate, self.cache_write)
        output_rate = max(self.output, self.reasoning, self.audio_output, self.image_output, self.video_output)
        return self._replace(input=input_rate, output=output_rate)


class Tariff(NamedTuple):
    """All of a model's prices: the rates for any length of input and any tier of service."""

    rates: Callable[[int, Tier], Rates]
    """It gives the rates for a call with so many input tokens, since a long context can cost more."""
    max_output: int | None = None
    tiers: Collection[tuple[str, str]] = ()
    """The tiers of service that `rates` knows."""
    media_as_text: Collection[str] = ()
    """The kinds of DEARER_MEDIA that it may lack a price for."""
    is_for_unknown_models: bool = False
    lacks_output: bool = False
    is_dearer_in_a_region: bool = False
    """`rates` are those of Vertex's global endpoint, and its others cost more."""
    has_one_search_a_call: bool = False
    """A call that searches is billed for one search, however many it makes."""

    def rates_for(self, input_tokens: int, tier: Tier) -> Rates:
        rates = self.rates(input_tokens, tier)
        if IN_THE_US in tier.items() and IN_THE_US not in self.tiers:
            return rates.with_tokens_times(IN_THE_US_FACTOR)
        return rates

    def cost(self, usage: Usage, tier: Tier) -> int:
        if not usage.tokens:
            return 0
        if self.has_one_search_a_call and usage.searches > 1:
            usage = replace(usage, searches=1)
        return self.rates_for(usage.input, tier).cost(usage)

    def gaps(self, usage: Usage, tier: Tier) -> Iterator[Unpriced]:
        """Yield the reasons why `cost` may not be what the provider bills."""
        if self.is_for_unknown_models:
            yield Unpriced.UNKNOWN_MODEL_PRICE
        if any(each in DEARER_TIERS and each not in self.tiers for each in tier.items()):
            yield Unpriced.SERVICE_TIER
        if self.is_dearer_in_a_region and IN_A_REGION in tier.items():
            yield Unpriced.REGION
        if self.lacks_output and usage.output:
            yield Unpriced.OUTPUT
        if any(getattr(usage, kind) for kind in self.media_as_text):
            yield Unpriced.MEDIA
