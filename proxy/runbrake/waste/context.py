"""Follows the results in one conversation's prompt: where each stands, what it costs, and when it goes.

A trace has no text, only the size of each new result and the tokens of each prompt. Where those leave room for doubt,
this takes a result to be gone, so that it claims too little and not too much.
"""

from dataclasses import dataclass
from typing import NamedTuple

from runbrake.core.types import Usage
from runbrake.core.views.trace import Traced
from runbrake.waste.bills import Bill

USUAL_BYTES_PER_TOKEN = 4
FEWEST_BYTES_PER_TOKEN = 2
"""Code and data take more tokens than prose. A prompt that grows by still more has gained something else as well."""
_SLIGHTLY_SHORTER = 0.95
"""A prompt that keeps this share of its tokens has been edited, and not compacted."""


@dataclass(slots=True)
class Result:
    tool: str
    size: int
    """In bytes."""
    tokens: float
    """How many of its tokens are still in the prompt."""
    start: float = 0
    first_tokens: float = 0
    first_cost: float = 0
    resent_tokens: float = 0
    resent_cost: float = 0
    is_priced: bool = False


class Resent(NamedTuple):
    """What one step paid for the results that the model had read before."""

    tokens: float
    cost: float


class Context:
    def __init__(self) -> None:
        self.results: list[Result] = []
        """Every result so far."""
        self.reusable = 0
        """How many tokens of the latest prompt the one before it had too."""
        self.has_shrunk = False
        """The latest prompt is shorter than the one before it."""
        self._carried: list[Result] = []
        """The results of earlier steps that are in the latest prompt, oldest first."""
        self._new: list[Result] = []
        self._first_input = 0
        self._previous: Usage | None = None

    def advance(self, step: Traced) -> None:
        """Work out what the next step's prompt holds."""
        tokens = step.usage.input
        previous = self._previous
        self._previous = step.usage
        self._carried += self._new
        new_bytes = sum(size for _, size in step.results or ())
        new_tokens = min(new_bytes / USUAL_BYTES_PER_TOKEN, tokens)

        if previous is None:
            self._first_input = tokens
        elif step.prefix_change == "history" or tokens < previous.input:
            reply = max(0, previous.output - previous.reasoning)
            self._cut_down(previous.input, kept=max(0, tokens - new_tokens - reply))
        else:
            growth = tokens - previous.input
            measured = min(growth - previous.output, new_bytes / FEWEST_BYTES_PER_TOKEN)
            new_tokens = min(growth, max(new_tokens, measured))
            self.reusable = previous.input
        self.has_shrunk = previous is not None and tokens < previous.input

        self._new = []
        if new_tokens:
            self._new = [Result(tool, size, new_tokens * size / new_bytes) for tool, size in step.results or () if size]
        _place(self._new, end=tokens)
        self.results += self._new

    def _cut_down(self, before: int, kept: float) -> None:
        """Take out what an edit of the history has removed. Agents drop or mask their oldest results first."""
        history_has_halved = kept - self._first_input <= (before - self._first_input) / 2
        if history_has_halved and kept < before * _SLIGHTLY_SHORTER:
            # This is a compaction. What remains is mostly a summary, which no cache can have had.
            self._first_input = min(self._first_input, int(kept))
            self._carried = []
            self.reusable = 0
            return
        self.reusable = int(min(before, kept))
        excess = max(0, before - kept)
        for result in self._carried:
            removed = min(excess, result.tokens)
            result.tokens -= removed
            excess -= removed
        self._carried = [result for result in self._carried if result.tokens]
        _place(self._carried, end=self.reusable)

    def charge(self, bill: Bill) -> Resent:
        """Charge each result in the latest prompt its part of that step's bill."""
        for result in self._new:
            result.first_tokens = result.tokens
            result.first_cost = bill.paid_for(result.start, result.start + result.tokens)
        tokens = 0.0
        cost = 0.0
        for result in self._carried:
            paid = bill.paid_for(result.start, result.start + result.tokens)
            result.resent_tokens += result.tokens
            result.resent_cost += paid
            result.is_priced |= bill.has_rates
            tokens += result.tokens
            cost += paid
        return Resent(tokens, cost)

    def resent_from(self, position: int) -> list[tuple[float, float]]:
        """Return the start and the end of each stretch of results that were sent again, from a position on."""
        stretches = ((max(position, result.start), result.start + result.tokens) for result in self._carried)
        return [(start, end) for start, end in stretches if start < end]


def _place(results: list[Result], end: float) -> None:
    """Put results one after the other, so that the last ends at a position."""
    for result in reversed(results):
        end -= result.tokens
        result.start = end
