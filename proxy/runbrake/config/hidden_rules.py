"""Finds bans and budgets in `tools` that another entry hides, since only one entry applies to a tool."""

from collections.abc import Iterator

from runbrake.config import globs
from runbrake.config.policy import Policy

_BUDGETS = ("calls", "cost", "cost_per_call")
_Warning = tuple[tuple[str, str], str]
"""A setting's path within its policy, and what to say about it."""


def warnings(policy: Policy, parent: Policy | None) -> Iterator[_Warning]:
    yield from _hidden_bans(policy)
    if parent:
        yield from _hidden_budgets(policy, parent)
        yield from _banned_finish_tools(policy)


def _entries_over(policy: Policy, hidden: str) -> Iterator[tuple[str, str]]:
    """Yield each entry that applies in place of a glob, with a tool for which it does."""
    if not globs.is_glob(hidden):
        return
    for key in policy.tools:
        tool = globs.common_name(key, hidden)
        if tool and key != hidden and policy.entry_for(tool) == key:
            yield key, tool


def _hidden_bans(policy: Policy) -> Iterator[_Warning]:
    bans = [key for key, rule in policy.tools.items() if rule.calls == 0]
    for ban in bans:
        for key, tool in _entries_over(policy, ban):
            if policy.tool(tool).calls == 0:
                continue
            # An entry with `calls` that lies inside the ban is an exception, made on purpose.
            deciding = policy.rule_for(tool) or key
            if policy.tools[deciding].calls and globs.is_within(deciding, ban):
                continue
            if globs.is_within(key, ban):
                advice = "give it `calls`: 0 keeps the ban, and more makes an exception"
            else:
                advice = "put the ban first"
            yield ("tools", key), f"{key!r} hides the ban {ban!r}, since only one entry applies to a tool; {advice}"


def _hidden_budgets(policy: Policy, parent: Policy) -> Iterator[_Warning]:
    for hidden, rule in parent.tools.items():
        if rule.calls == 0 or all(getattr(rule, budget) is None for budget in _BUDGETS):
            continue
        for key, tool in _entries_over(policy, hidden):
            if parent.entry_for(tool) != hidden or policy.tool(tool).calls == 0:
                continue
            is_narrower = globs.is_within(key, hidden)
            lost = []
            for budget in _BUDGETS:
                inherited = getattr(rule, budget)
                applied = getattr(policy.tool(tool), budget)
                if inherited is None:
                    continue
                # A narrower entry that sets the same budget overrides it on purpose.
                if applied is None or (applied > inherited and not is_narrower):
                    lost.append(f"`{budget}`")
            if lost:
                text = f"{key!r} hides the inherited {' and '.join(lost)} of {hidden!r}"
                yield ("tools", key), f"{text}, since only one entry applies to a tool"


def _banned_finish_tools(policy: Policy) -> Iterator[_Warning]:
    for tool in policy.finish_tools:
        ban = policy.rule_for(tool)
        if ban != policy.entry_for(tool) and policy.tool(tool).calls == 0:
            text = f"{tool!r} cannot end the task under the inherited ban {ban!r}; give it `calls` in `tools`"
            yield ("finish_tools", tool), text
