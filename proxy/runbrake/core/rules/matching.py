"""Finds the entries of `rules` that a call matches, and what follows for it: its price, and whether it finishes.

A condition fits, does not fit, or cannot be told. In doubt a call meets a rule's limits, and does not finish.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from runbrake.config.conditions import Fit, Value
from runbrake.config.policy import Policy, ToolRule
from runbrake.config.rules import BoundRule
from runbrake.core.rules import arguments
from runbrake.core.rules.arguments import Reading
from runbrake.core.types import Call

_Tests = Sequence[tuple[str, Callable[[Value], Fit]]]


class Matched(Struct, frozen=True):
    """What `tools` and `rules` have for one call."""

    tool: ToolRule
    """Its entry in `tools`, with the highest price that applies."""
    rules: Sequence[BoundRule] = ()
    """All that count the call, in shadow mode too."""
    in_doubt: Sequence[BoundRule] = ()
    """Those of them that match only because the arguments cannot be read."""
    finishes: str | None = None
    """The outcome with which a rule says that the call ends the task."""

    def ends_the_task(self, policy: Policy, tool: str) -> bool:
        """Say whether the call does so, by a rule's `finishes` or by `finish_tools`."""
        return bool(self.finishes) or tool in policy.finish_tools


def match(policy: Policy, call: Call, with_shadow: bool = False) -> Matched:
    """`with_shadow` lets the rules in shadow mode set the price and finish, as if they were enforced."""
    tool = policy.tool(call.tool)
    if not policy.rulebook.all:
        return Matched(tool)
    rules, in_doubt = _matching(policy.rulebook.for_tool(call.tool), call)
    price = tool.price
    finishes = None
    for bound in rules:
        if bound.shadow and not with_shadow:
            continue
        rule = bound.rule
        if rule.price is not None:
            price = max(rule.price, price or 0)
        if rule.finishes and not finishes and bound not in in_doubt:
            finishes = rule.finishes
    if price != tool.price:
        tool = tool.model_copy(update={"price": price})
    return Matched(tool, rules, in_doubt, finishes)


def ending(policy: Policy, call: Call, with_shadow: bool = False) -> str | None:
    """Return the outcome with which a call ends the task, by a rule or by `finish_tools`."""
    if not policy.rulebook.finishing:
        return policy.finish_tools.get(call.tool)
    finishing = [bound for bound in policy.rulebook.finishing if bound.rule.is_for(call.tool)]
    rules, in_doubt = _matching(finishing, call)
    for bound in rules:
        if bound not in in_doubt and (with_shadow or not bound.shadow):
            return bound.rule.finishes
    return policy.finish_tools.get(call.tool)


def _matching(candidates: Sequence[BoundRule], call: Call) -> tuple[list[BoundRule], list[BoundRule]]:
    """Return the rules that match or may match, and those of them that only may."""
    if not candidates:
        return [], []
    if call.form == "unrecorded":
        return [bound for bound in candidates if not bound.rule.has_conditions], []
    # A rule that only counts has no need of the arguments, which may be a large upload.
    if not any(bound.rule.has_conditions or bound.rule.finishes for bound in candidates):
        return list(candidates), []
    readings = arguments.of(call)
    if readings is None:
        return list(candidates), [bound for bound in candidates if bound.rule.has_conditions or bound.rule.finishes]

    rules = []
    in_doubt = []
    first, *others = readings
    for bound in candidates:
        fit = _fits(bound, first)
        if others and any(_fits(bound, other) != fit for other in others):
            fit = None
        if fit is not False:
            rules.append(bound)
        if fit is None:
            in_doubt.append(bound)
    return rules, in_doubt


def _fits(bound: BoundRule, reading: Reading) -> Fit:
    applies = _all_fit(bound.when, reading, settled_by=True)
    if applies is False or not bound.unless:
        return applies
    is_excepted = _all_fit(bound.unless, reading, settled_by=False)
    if is_excepted is None:
        return None
    return not is_excepted and applies


def _all_fit(tests: _Tests, reading: Reading, settled_by: bool) -> Fit:
    """Say whether every entry fits. Of a list, the first item whose fit is `settled_by` settles its entry."""
    result: Fit = True
    for expression, test in tests:
        values = reading.values(expression)
        fit = _entry_fits(values, test, settled_by)
        path = values == [] and arguments.without_brackets(expression)
        # To JMESPath, `to[]` of a single value is absent. But a tool may well take that value for a list of one.
        if path and _entry_fits(reading.values(path), test, settled_by) is not False:
            fit = None
        if fit is False:
            return False
        if fit is None:
            result = None
    return result


def _entry_fits(values: Sequence[Value] | None, test: Callable[[Value], Fit], settled_by: bool) -> Fit:
    if values is None:
        return None
    if not values:
        return False
    result: Fit = not settled_by
    for value in values:
        fit = value.given is not None and test(value)
        if fit is settled_by:
            return fit
        if fit is None:
            result = None
    return result
