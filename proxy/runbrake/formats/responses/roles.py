"""Says whose each item of a Responses history is, so that the model's consecutive items make one turn."""

from collections.abc import Sequence
from typing import Any

import msgspec

from runbrake.formats import grouped
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw
from runbrake.formats.responses import items

# Items of these types have no role, and are neither the model's nor a tool's.
_FROM_THE_CLIENT = ("tool_search_output", "mcp_approval_response", "compaction", "compaction_trigger", "agent_message")


class _Head(msgspec.Struct):
    """The fields of an item that say whose it is."""

    type: str | None = None
    role: str | None = None
    execution: Any = None
    environment: Any = None
    call_id: Any = None


def _role(head: _Head) -> str:
    if head.role in ("assistant", "user"):
        return head.role
    if head.role or head.type == "configuration_update":
        return "system"
    if head.type in items.OUTPUTS:
        return "tool"
    if head.type in _FROM_THE_CLIENT and head.execution != "server":
        return "other"
    return "assistant"


_GROUPER = grouped.Grouper("input", _Head, _role)


def wrap(body: Body, entries: Sequence[Raw]) -> list[Raw]:
    """Return the items of this request as messages."""
    if b'"shell_call"' not in body.data:
        return _GROUPER.wrap(entries)

    # The output of a shell in the provider's container is a part of the reply. Only its call shows that.
    hosted_calls = set()

    def role(head: _Head) -> str:
        call_id = str(head.call_id)
        if items.is_a_container(head.environment):
            hosted_calls.add(call_id)
        return "assistant" if call_id in hosted_calls else _role(head)

    return grouped.Grouper("input", _Head, role).wrap(entries)
