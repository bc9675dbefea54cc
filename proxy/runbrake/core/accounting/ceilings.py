"""Ceilings that hold: `tokens`, `cost` and the shared budgets.

Before a model call leaves, the most that it can use is held. Its output cap is lowered if that makes it fit.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from runbrake import money
from runbrake.config.policy import Limits
from runbrake.core.accounting.budgets import Slot
from runbrake.core.events import CallSettled, Overshot, StepSettled, Stopped
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Outcome, Usage

DEFAULT_MAX_OUTPUT = 128_000
"""For a model with no `max_output`, in a request with no cap."""
WRAP_UP = Usage(2000, 600)
"""What a wrap-up needs beyond the last step: the latest results, its instruction and its reply."""
TOLERATED_DOUBT = 0.1
"""The share of what is left that a loose bound on the input may take from the output."""


@dataclass(frozen=True)
class Ask:
    """What a model call could use. The functions are called only if a ceiling needs them."""

    cost: Callable[[Usage], int]
    """At the dearest rates that could apply."""
    input: Callable[[], tuple[int, int]]
    """An upper bound on the input tokens, and how much of that bound is a guess."""
    rough_input: int
    cap: int | None = None
    """The request's own cap on its output. 0 for a call that writes nothing."""
    max_output: int | None = None
    least_output: int = 1
    choices: int = 1
    own_cap: int | None = None
    """In place of `output_tokens`, for a request of runbrake's own."""


class Allowance(NamedTuple):
    hold: Usage
    cost: int
    is_bounded: bool
    """If not, no ceiling applies, and `hold` is only an estimate of the input."""
    cap: int | None = None
    """An output cap to put in the request."""
    set_by: "Ceiling | None" = None
    """The ceiling that set that cap, if one did. A reply that reaches it is then a stop, and no answer."""
    kept: int = 0
    """Of the cost limit, for a wrap-up."""


class NeedsCount:
    """The bound on the input is too loose to decide by."""


class Ceiling(NamedTuple):
    outcome: Outcome
    limit: int
    used: int
    held: int
    slot: Slot | None = None

    @property
    def room(self) -> int:
        return self.limit - self.used

    @property
    def name(self) -> str:
        if not self.slot:
            return "the task's budget"
        return f"the shared budget {self.slot.budget!r}" + (f" ({self.slot.values})" if self.slot.by else "")

    def stop(self, why: str) -> Stopped:
        if self.outcome is Outcome.TOKEN_LIMIT:
            return Stopped(self.outcome, self.limit, self.used, f"it has used {self.used} of {self.limit} tokens{why}")
        limit, used = money.text(self.limit), money.text(self.used)
        if not self.slot:
            return Stopped(self.outcome, limit, used, f"it has spent {used} of {limit}{why}")
        renews = f"{datetime.fromtimestamp(self.slot.ends, UTC):%Y-%m-%d %H:%M} UTC"
        reason = f"{self.name} has spent {used} of {limit} this {self.slot.per}{why}. It starts afresh at {renews}"
        return Stopped(self.outcome, limit, used, reason, self.slot.ends)


def _shared(transaction: Transaction) -> list[Ceiling]:
    levels = ((counter, level) for counter, level in transaction.levels.items() if not counter.shadow)
    return [Ceiling(Outcome.SHARED_BUDGET, each.limit, *level, Slot.from_key(each.key)) for each, level in levels]


def caps_cost(limits: Limits, transaction: Transaction) -> bool:
    return limits.cost is not None or any(not counter.shadow for counter in transaction.levels)


def of_money(limits: Limits, transaction: Transaction) -> list[Ceiling]:
    if limits.cost is None:
        return _shared(transaction)
    return [
        Ceiling(Outcome.COST_LIMIT, limits.cost, *transaction.state.spent_and_held(transaction.now)),
        *_shared(transaction),
    ]


def _all(limits: Limits, transaction: Transaction) -> list[Ceiling]:
    if limits.tokens is None:
        return of_money(limits, transaction)
    state = transaction.state
    return [
        Ceiling(Outcome.TOKEN_LIMIT, limits.tokens, state.money.tokens, state.money.held_tokens),
        *of_money(limits, transaction),
    ]


def spent_shared_budget(transaction: Transaction) -> Stopped | None:
    return next((ceiling.stop("") for ceiling in _shared(transaction) if ceiling.room <= 0), None)


def fit(
    limits: Limits, transaction: Transaction, ask: Ask, keeps_room: bool = False
) -> Allowance | Stopped | MustWait | NeedsCount:
    natural = next(cap for cap in (ask.cap, ask.max_output, DEFAULT_MAX_OUTPUT) if cap is not None)
    wanted = min(natural, ask.own_cap or limits.output_tokens or natural)
    ceilings = _all(limits, transaction)
    if not ceilings:
        rough = Usage(ask.rough_input)
        return Allowance(rough, ask.cost(rough), False, wanted if wanted < natural else None)

    bound, doubt = ask.input()

    def measure(ceiling: Ceiling, usage: Usage) -> int:
        return usage.tokens if ceiling.outcome is Outcome.TOKEN_LIMIT else ask.cost(usage)

    def kept(ceiling: Ceiling, input: int) -> int:
        """A wrap-up reads all of this step again, and more."""
        if not keeps_room or ceiling.slot:
            return 0
        return measure(ceiling, Usage(input)) + min(measure(ceiling, WRAP_UP), ceiling.limit // 5)

    def need(ceiling: Ceiling, input: int, output: int) -> int:
        return measure(ceiling, Usage(input, output * ask.choices)) + kept(ceiling, input + output)

    def cap_under(ceiling: Ceiling) -> int:
        return _largest(lambda output: need(ceiling, bound, output) <= ceiling.room, wanted)

    cap, tightest = min(((cap_under(each), each) for each in ceilings), key=lambda pair: pair[0])
    too_small = cap < min(ask.least_output, wanted)
    if cap < wanted and doubt and tightest.room > 0:
        slack = need(tightest, bound, 0) - need(tightest, bound - doubt, 0)
        if too_small or slack > TOLERATED_DOUBT * tightest.room:
            return NeedsCount()
    if too_small:
        return tightest.stop(
            f", and its next call does not fit in the rest{' beside a wrap-up' * bool(kept(tightest, 1))}"
            if tightest.room > 0
            else ""
        )
    if any(each.held and need(each, bound, cap) > each.room - each.held for each in ceilings):
        return MustWait()
    hold = Usage(bound, cap * ask.choices)
    return Allowance(
        hold,
        ask.cost(hold),
        True,
        cap if cap < natural else None,
        tightest if cap < wanted else None,
        sum(kept(each, bound) for each in ceilings if each.outcome is Outcome.COST_LIMIT),
    )


def _largest(fits: Callable[[int], bool], most: int) -> int:
    """The largest number up to `most` that fits, or -1."""
    return most if fits(most) else bisect_left(range(most), True, key=lambda number: not fits(number)) - 1


def cut_short(limits: Limits, transaction: Transaction, ceiling: Ceiling, cost: int) -> Stopped:
    """The stop for a settled reply that reached the cap which this ceiling set."""
    if ceiling.slot:
        now = ceiling._replace(used=ceiling.used + cost)
    else:
        now = next(each for each in _all(limits, transaction) if each.outcome is ceiling.outcome)
    return now.stop(", which cut its reply short")


def charge(transaction: Transaction, limits: Limits, settlement: StepSettled | CallSettled) -> None:
    """Adds the settlement, and notes how far it takes the trajectory past a ceiling."""
    tokens, cost = transaction.state.money.tokens, transaction.state.cost
    transaction.add(settlement)
    if limits.tokens is not None and (over := transaction.state.money.tokens - max(limits.tokens, tokens)) > 0:
        transaction.add(Overshot("tokens", over))
    if limits.cost is not None and (over := transaction.state.cost - max(limits.cost, cost)) > 0:
        transaction.add(Overshot("cost", money.text(over)))
