"""The names of a report's lines, and what is added up in each."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

CAPS = (20_000, 10_000, 5_000)
"""The caps on a result's bytes whose savings are worked out."""


class Kind(StrEnum):
    RESENT = "resent_results"
    MISSED_CACHE = "missed_cache"
    REPEATED = "repeated_calls"
    AFTER_PROGRESS = "after_last_progress"


class Line(NamedTuple):
    kind: Kind
    subject: str = ""
    """A tool, or the cause of a missed cache."""


@dataclass
class Amount:
    count: int = 0
    """How many results, misses, calls or steps."""
    tokens: float = 0
    cost: float = 0
    is_priced: bool = False
    """Some of the tokens have a price. If none has, `cost` says nothing."""
    is_estimated: bool = False
    saving: float = 0
    """Of a missed cache: what mending its cause would save."""
    savings_by_cap: dict[int, float] = field(default_factory=dict)
    """Of results: what each of `CAPS` would save. This and the next lack a cap that no result is above."""
    tokens_by_cap: dict[int, float] = field(default_factory=dict)

    def charge(self, tokens: float, cost: float | None, is_estimated: bool = True) -> None:
        """Add some tokens. `cost` is None if they have no price."""
        self.tokens += tokens
        self.is_estimated |= is_estimated
        if cost is not None:
            self.cost += cost
            self.is_priced = True

    def save_under(self, cap: int, tokens: float, cost: float) -> None:
        self.tokens_by_cap[cap] = self.tokens_by_cap.get(cap, 0) + tokens
        self.savings_by_cap[cap] = self.savings_by_cap.get(cap, 0) + cost

    def add(self, other: "Amount") -> None:
        self.count += other.count
        self.saving += other.saving
        self.charge(other.tokens, other.cost if other.is_priced else None, other.is_estimated)
        for cap, tokens in other.tokens_by_cap.items():
            self.save_under(cap, tokens, other.savings_by_cap[cap])
