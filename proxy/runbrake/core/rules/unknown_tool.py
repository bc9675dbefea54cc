"""`unknown_tool`: the model calls a tool that the request did not offer."""

from collections.abc import Collection

from runbrake.config.policy import Policy
from runbrake.core import wording
from runbrake.core.rules.case import Case, Outlook
from runbrake.core.types import Call, Code, Finding


def guards_replies(policy: Policy) -> bool:
    return policy.unknown_tool is not None


def could_refuse(outlook: Outlook, call: Call) -> bool:
    return guards_replies(outlook.policy) and _is_unknown(call, outlook.offered)


def check(case: Case) -> Finding | None:
    action = case.policy.unknown_tool
    offered = case.source.offered
    if action is None or not _is_unknown(case.call, offered):
        return None
    return Finding(action, Code.UNKNOWN_TOOL, wording.not_offered(offered or ()), limit=0, used=1)


def _is_unknown(call: Call, offered: Collection[str] | None) -> bool:
    return offered is not None and call.name not in offered
