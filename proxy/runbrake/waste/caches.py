"""Finds the steps of one conversation that missed the provider's prompt cache, and says why."""

import re
from enum import StrEnum
from typing import NamedTuple

from runbrake.core.views.trace import Traced
from runbrake.waste.bills import Bill
from runbrake.waste.context import Context

SMALLEST_MISS = 1024
"""Providers cache in blocks, so a prompt that hits may still pay in full for its last few hundred tokens."""
_SHORTEST_CACHED = ((re.compile(r"opus|haiku|gemini"), 4096), (re.compile(r"sonnet-4[.-]6"), 2048))
"""Most providers cache prompts from 1,024 tokens. A family whose models differ has the highest of their minimums."""
_USUAL_LIFETIME = 300
_LONG_LIFETIME = 3600


class Why(StrEnum):
    MODEL = "model_changed"
    NOT_ASKED = "not_asked"
    NOT_ASKED_AND_CHANGED = "not_asked_and_changed"
    TOOLS = "tools_changed"
    INSTRUCTIONS = "instructions_changed"
    HISTORY = "history_changed"
    EXPIRED = "expired"
    UNKNOWN = "unknown"


_CHANGES = {"tools": Why.TOOLS, "instructions": Why.INSTRUCTIONS, "history": Why.HISTORY}


class Miss(NamedTuple):
    why: Why
    tokens: int
    cost: float
    saving: float
    """`cost`, less what the cache itself would have cost. It may be negative."""


def shortest_cached(model: str) -> int:
    """Return the fewest tokens that a prompt needs for this model's provider to cache it."""
    for pattern, tokens in _SHORTEST_CACHED:
        if pattern.search(model.lower()):
            return tokens
    return SMALLEST_MISS


class Cache:
    def __init__(self) -> None:
        self._previous: Traced | None = None
        self._lifetime = _USUAL_LIFETIME
        self._would_hold = 0
        """How much of the previous prompt a cache would have had already, had the agent asked for one."""

    def check(self, step: Traced, bill: Bill, context: Context) -> Miss | None:
        """Return the miss of the conversation's next step, if it has one. `context` has advanced to that step."""
        previous = self._previous
        self._previous = step
        if previous is None or previous.is_usage_estimated or step.is_usage_estimated:
            return None
        if previous.usage.cache_write_1h:
            self._lifetime = _LONG_LIFETIME
        stored = previous.usage.cache_read + previous.usage.cache_write
        read = step.usage.cache_read
        is_cacheable = stored or context.reusable >= shortest_cached(step.model)
        would_write = max(0, context.reusable - max(stored, self._would_hold))
        self._would_hold = 0
        if not is_cacheable or bill.read_rate >= bill.input_rate or context.reusable - read < SMALLEST_MISS:
            return None

        tokens = context.reusable - read
        cost = bill.above_the_cached_rate(read, context.reusable)
        why = self._why(previous, step, context)
        # Claude caches only as far as a request marks. This step has read all that there was, so the rest had no mark.
        needs_marks = previous.asks_no_cache or "claude" in previous.model.lower()
        was_unmarked = needs_marks and read >= stored and context.reusable - stored >= SMALLEST_MISS
        if why is Why.MODEL or not was_unmarked:
            return Miss(why, tokens, cost, cost)

        saving = -would_write * max(0, bill.write_rate - bill.input_rate)
        # A mark would not have helped after a pause or an edit of the history.
        if why in (Why.EXPIRED, Why.HISTORY):
            return Miss(Why.NOT_ASKED, tokens, cost, saving)
        self._would_hold = context.reusable
        cause = Why.NOT_ASKED if why is Why.UNKNOWN else Why.NOT_ASKED_AND_CHANGED
        return Miss(cause, tokens, cost, saving + cost)

    def _why(self, previous: Traced, step: Traced, context: Context) -> Why:
        if step.model != previous.model:
            return Why.MODEL
        if step.prefix_change:
            return _CHANGES[step.prefix_change]
        if context.has_shrunk:
            return Why.HISTORY
        if step.at - previous.at > self._lifetime:
            return Why.EXPIRED
        return Why.UNKNOWN
