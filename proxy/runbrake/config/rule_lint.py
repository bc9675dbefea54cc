"""Finds the entries of `rules` that are valid and cannot work, and tool names that were meant as rules."""

import json
import re
from collections.abc import Iterator, Sequence

from runbrake.config import globs
from runbrake.config.conditions import Condition
from runbrake.config.rules import Rule

_WITH_ARGUMENTS = re.compile(r"([^()]+)\((.*)\)\s*", re.DOTALL)
_SHELL = re.compile("bash|shell|terminal|command|exec", re.IGNORECASE)


def warnings(rules: Sequence[Rule], can_cost: bool) -> Iterator[tuple[tuple[int | str, ...], str]]:
    """Yield each warning with a path that starts at the rules' owner. `can_cost`: some call may get a cost."""
    for index, rule in enumerate(rules):
        for name in rule.tool:
            problem = about_a_tool_name(name, rule.calls)
            if problem:
                yield ("rules", index, "tool"), problem
        for key, problem in (*_never_matches(rule), *_has_no_effect(rule, can_cost)):
            yield ("rules", index, key), f"the rule {rule.name!r} {problem}"


def about_a_tool_name(name: str, calls: int | None) -> str | None:
    """Say why a name in `tools` or in a rule matches no call, if it cannot."""
    if name.startswith("mcp__"):
        return f"{name!r} matches no call, because a tool is named without its mcp__SERVER__ prefix"
    found = _WITH_ARGUMENTS.fullmatch(name)
    if not found:
        return None
    tool = found[1].strip()
    # Claude Code's permissions write a prefix as `git push:*`.
    glob = json.dumps(found[2].replace(":*", "*") or "*")
    argument = "command" if _SHELL.search(tool) else "ARGUMENT"
    limit = "N" if calls is None else calls
    if globs.is_glob(tool):
        tool = json.dumps(tool)
    meant = f"{{name: NAME, tool: {tool}, when: {{{argument}: {glob}}}, calls: {limit}}}"
    return f"{name!r} matches no call, because a tool's name holds no arguments; under `rules`, write {meant}"


def _never_matches(rule: Rule) -> Iterator[tuple[str, str]]:
    if not rule.tool:
        yield "tool", "can never match, because it lists no tool"
    for condition in rule.when.values():
        if _is_an_empty_range(condition):
            yield "when", f"can never match: {_no_number(condition)}"
    for condition in rule.unless.values():
        if _is_an_empty_range(condition):
            yield "unless", f"has an `unless` that can never fit: {_no_number(condition)}"
    if rule.unless and all(_implies(rule.when.get(key), condition) for key, condition in rule.unless.items()):
        yield "unless", "can never match a single value, because whatever fits its `when` also fits its `unless`"


def _is_an_empty_range(condition: Condition) -> bool:
    return condition.over is not None and condition.under is not None and condition.over >= condition.under


def _no_number(condition: Condition) -> str:
    return f"no number is both over {condition.over:f} and under {condition.under:f}"


def _implies(narrow: Condition | None, wide: Condition) -> bool:
    """Say whether every value that fits one condition is sure to fit another."""
    if narrow is None:
        return False
    if narrow == wide:
        return True
    if type(wide) is not Condition or wide.regex not in (None, narrow.regex):
        return False
    is_over = wide.over is None or (narrow.over is not None and narrow.over >= wide.over)
    is_under = wide.under is None or (narrow.under is not None and narrow.under <= wide.under)
    return is_over and is_under


def _has_no_effect(rule: Rule, can_cost: bool) -> Iterator[tuple[str, str]]:
    if not (rule.can_refuse or rule.finishes or rule.price is not None):
        yield "name", "has no effect: give it calls, cost, price, approve or finishes"
    elif rule.mode == "shadow" and not rule.can_refuse and rule.price is None:
        yield "mode", "has no effect: in shadow mode, `finishes` ends nothing"
    elif rule.finishes and rule.has_a_limit:
        yield "finishes", "has a limit with no effect, because no count refuses a call that finishes"
    elif rule.message and not rule.can_refuse:
        yield "message", "has a message with no effect: without calls, cost or approve, it refuses nothing"
    elif rule.approve and rule.calls == 0:
        yield "approve", "asks nobody, because `calls: 0` refuses the call first"
    elif rule.cost and not can_cost:
        yield "cost", "has a cost with no effect: no price is set, and there is no endpoint that could report one"
