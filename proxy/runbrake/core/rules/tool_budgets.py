"""The budgets that refuse one call: `tool_calls`, a tool's `calls`, `cost` and `cost_per_call`, and the ceilings."""

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.core.accounting import ceilings
from runbrake.core.transaction import Transaction


def could_refuse(policy: Policy, tool: str) -> bool:
    rule = policy.tool(tool)
    return rule.is_priced or rule.calls is not None or policy.limits.tool_calls is not None


def exceeded(policy: Policy, transaction: Transaction, tool: str) -> str | None:
    """Why one more call of the tool does not fit, if it does not."""
    state = transaction.state
    rule, use, limits = policy.tool(tool), state.tool(tool), policy.limits
    if rule.calls == 0:
        return "this tool is not allowed here (limit 0 calls, used 0)"
    if rule.calls is not None and use.calls >= rule.calls:
        return f"its budget is spent (limit {rule.calls} calls, used {use.calls})"
    if limits.tool_calls is not None and state.tool_calls >= limits.tool_calls and tool not in policy.finish_tools:
        return f"the budget for all tools is spent (limit {limits.tool_calls} calls, used {state.tool_calls})"
    if rule.cost_per_call is not None and (dearest := max(use.too_dear, rule.charge)) > rule.cost_per_call:
        return f"it is too dear (limit {money.text(rule.cost_per_call)} a call, and one costs {money.text(dearest)})"
    # A tool without a price can still report a cost, so a spent budget closes it too.
    if rule.cost is not None and use.cost + (rule.charge or int(rule.price is None)) > rule.cost:
        return f"its budget is spent {_amounts(rule.cost, use.cost, rule.charge)}"
    for ceiling in ceilings.of_money(limits, transaction) if rule.charge or use.cost else ():
        if ceiling.used + (rule.charge or 1) + (0 if ceiling.slot else state.kept) > ceiling.limit:
            return f"{ceiling.name} does not cover it {_amounts(ceiling.limit, ceiling.used, rule.charge)}"
    return None


def is_held(policy: Policy, transaction: Transaction, tool: str) -> bool:
    """The call fits, but not beside what calls in flight may still spend."""
    charge = policy.tool(tool).charge
    return bool(charge) and any(
        each.room - each.held < charge for each in ceilings.of_money(policy.limits, transaction)
    )


def _amounts(limit: int, used: int, charge: int) -> str:
    next_call = f", and a call needs {money.text(charge)}" if charge else ""
    return f"(cost limit {money.text(limit)}, used {money.text(used)}{next_call})"
