"""`loops.no_progress`: steps in a row that bring back nothing new. `core.loops` weighs the evidence."""

from runbrake.config.policy import Policy
from runbrake.core.loops import progress
from runbrake.core.rules.case import Case, Outlook
from runbrake.core.state.loops import step_in
from runbrake.core.types import Call, Code, Finding


def guards_replies(policy: Policy) -> bool:
    return policy.loops.no_progress != "disabled"


def could_refuse(outlook: Outlook, call: Call) -> bool:
    return guards_replies(outlook.policy) and not is_exempt(outlook.policy, call.tool)


def check(case: Case) -> Finding | None:
    """A reply with no call is judged here too, as a call of the tool with no name."""
    policy = case.policy
    tool = case.call.tool
    if not guards_replies(policy) or (tool and is_exempt(policy, tool)) or case.matched.finishes:
        return None
    state = case.transaction.state
    scope = case.source.scope
    window = state.loops.window(scope)
    stall = progress.judge(
        policy.loops.no_progress, window, tool, case.sketch, step_in(state, scope), case.transaction.now
    )
    if not stall:
        return None
    return Finding(stall.action, Code.NO_PROGRESS, stall.reason, stall.limit, stall.used)


def is_exempt(policy: Policy, tool: str) -> bool:
    return policy.tool(tool).repeatable or tool in policy.finish_tools
