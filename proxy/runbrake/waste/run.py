"""Follows one run, step by step, and says what each line of the report cost in it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from runbrake.core.types import Usage
from runbrake.core.views.trace import Traced
from runbrake.pricing.rates import Tariff
from runbrake.waste.amounts import CAPS, Amount, Kind, Line
from runbrake.waste.bills import Bill
from runbrake.waste.caches import Cache
from runbrake.waste.context import Context, Result
from runbrake.waste.stalls import Stalls


@dataclass
class Findings:
    """What one run spent, and on what."""

    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    spent: Amount = field(default_factory=Amount)
    lines: defaultdict[Line, Amount] = field(default_factory=lambda: defaultdict(Amount))
    together: Amount = field(default_factory=Amount)
    """All the lines, where a token that is in several of them counts once."""
    unpriced: Counter[str] = field(default_factory=Counter)
    """The tokens of each model that has no price."""
    known: set[Kind] = field(default_factory=set)
    """The kinds of line that some step could have shown."""
    lacks_sizes: bool = False
    lacks_usage: bool = False


@dataclass
class _Conversation:
    context: Context = field(default_factory=Context)
    cache: Cache = field(default_factory=Cache)
    stalls: Stalls = field(default_factory=Stalls)


class _Step(NamedTuple):
    entry: Traced
    cost: int | None
    wasted: Amount
    """The part of the step that went on results sent again and on a missed cache."""


class Analysis:
    """Give `add` each entry of a trace, and then call `finish`. A server can do other work between the entries."""

    def __init__(self, tariff: Callable[[str], Tariff | None]) -> None:
        self._tariff = tariff
        self._found = Findings()
        self._conversations: defaultdict[str, _Conversation] = defaultdict(_Conversation)
        self._steps: list[_Step] = []

    def add(self, entry: Traced) -> None:
        if entry.kind == "endpoint":
            return
        bill = Bill(entry, self._tariff(entry.model))
        self._count(entry, bill)
        if entry.kind != "step":
            return
        conversation = self._conversations[entry.agent]
        conversation.stalls.add(len(self._steps), entry)
        wasted = Amount()
        # A step that is still in flight has no usage.
        if entry.usage.input:
            wasted = self._charge_prompt(conversation, entry, bill)
        self._steps.append(_Step(entry, bill.cost, wasted))

    def _count(self, entry: Traced, bill: Bill) -> None:
        found = self._found
        found.usage += entry.usage
        found.spent.charge(entry.usage.tokens, bill.cost, entry.is_usage_estimated)
        if entry.usage.tokens and not bill.has_rates:
            found.unpriced[entry.model] += entry.usage.tokens
        if entry.kind != "step":
            return
        found.steps += 1
        found.lacks_sizes |= entry.results is None
        found.lacks_usage |= entry.is_usage_estimated
        if entry.results:
            found.known.add(Kind.RESENT)
        if bill.has_rates and not entry.is_usage_estimated:
            found.known.add(Kind.MISSED_CACHE)
        if any(call.result for call in entry.calls):
            found.known.update((Kind.REPEATED, Kind.AFTER_PROGRESS))

    def _charge_prompt(self, conversation: _Conversation, step: Traced, bill: Bill) -> Amount:
        context = conversation.context
        context.advance(step)
        tokens, cost = context.charge(bill)
        miss = conversation.cache.check(step, bill, context)
        if miss:
            line = self._found.lines[Line(Kind.MISSED_CACHE, miss.why)]
            line.count += 1
            line.charge(miss.tokens, miss.cost)
            line.saving += miss.saving
            # The results that missed the cache are in both lines.
            in_both = context.resent_from(step.usage.cache_read)
            tokens += miss.tokens - sum(end - start for start, end in in_both)
            cost += miss.cost - sum(bill.above_the_cached_rate(start, end) for start, end in in_both)
        return Amount(tokens=tokens, cost=cost, is_priced=bill.has_rates, is_estimated=True)

    def finish(self) -> Findings:
        found = self._found
        if not found.lacks_sizes:
            found.known.update((Kind.RESENT, Kind.REPEATED, Kind.AFTER_PROGRESS))
        in_vain: set[int] = set()
        for conversation in self._conversations.values():
            for result in conversation.context.results:
                _add_result(found.lines[Line(Kind.RESENT, result.tool)], result)
            for number in conversation.stalls.finish():
                self._charge_step(Line(Kind.AFTER_PROGRESS), number, parts=1)
                in_vain.add(number)
            for number, tools in conversation.stalls.repeats.items():
                for tool in tools:
                    self._charge_step(Line(Kind.REPEATED, tool), number, parts=len(tools))
                in_vain.add(number)

        for number, step in enumerate(self._steps):
            if number in in_vain:
                found.together.charge(step.entry.usage.tokens, step.cost)
            else:
                found.together.add(step.wasted)
        return found

    def _charge_step(self, line: Line, number: int, parts: int) -> None:
        """Charge a line one of the equal parts of a step."""
        entry, cost, _ = self._steps[number]
        amount = self._found.lines[line]
        amount.count += 1
        amount.charge(entry.usage.tokens / parts, None if cost is None else cost / parts, entry.is_usage_estimated)


def _add_result(amount: Amount, result: Result) -> None:
    if result.resent_tokens:
        amount.count += 1
        amount.charge(result.resent_tokens, result.resent_cost if result.is_priced else None)
    # A cap saves only what is above it, but it saves that on the first reading too.
    for cap in CAPS:
        if result.size > cap:
            share = 1 - cap / result.size
            tokens = result.first_tokens + result.resent_tokens
            amount.save_under(cap, share * tokens, share * (result.first_cost + result.resent_cost))
