"""Says whose each item of a Responses history is, so that the model's consecutive items make one turn."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from runbrake.formats import grouped
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, Raw, as_text, loads
from runbrake.formats.responses import items

# Items of these types have no role, and are neither the model's nor a tool's.
_FROM_THE_CLIENT = ("tool_search_output", "mcp_approval_response", "compaction", "compaction_trigger", "agent_message")
# The provider may write a compaction into a reply, and after it the configuration that was in force.
_COMPACTING = ("compaction", "configuration_update")
_MAY_BE_COMPACTING = re.compile("|".join(f'"{kind}"' for kind in _COMPACTING).encode())
_NEEDS_ITS_NEIGHBOURS = (b'"shell_call"', b'"compaction"', b'"video_metadata_call"')
_ANY_OF_THOSE = re.compile(b"|".join(_NEEDS_ITS_NEIGHBOURS))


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
    if head.execution == "server":
        return "assistant"
    if head.type in items.OUTPUTS:
        return "tool"
    if head.type in _FROM_THE_CLIENT:
        return "other"
    return "assistant"


_GROUPER = grouped.Grouper("input", _Head, _role)


class _InOrder:
    """Gives roles to the items of one history, where some of them show whose they are only by what came before."""

    def __init__(self) -> None:
        self._hosted_calls: set[str] = set()
        self._last_type: str | None = None
        self._last_role = ""

    def role(self, head: _Head) -> str:
        if head.call_id and (items.is_a_container(head.environment) or head.execution == "server"):
            self._hosted_calls.add(str(head.call_id))
        self._last_role = "assistant" if self._is_part_of_the_reply(head) else _role(head)
        self._last_type = head.type
        return self._last_role

    def _is_part_of_the_reply(self, head: _Head) -> bool:
        if head.type == "compaction":
            return self._last_role == "assistant"
        if head.type == "configuration_update":
            return self._last_role == "assistant" and self._last_type == "compaction"
        # Only its call shows that an output is that of a tool which the provider ran.
        return str(head.call_id) in self._hosted_calls


def _needs_its_neighbours(body: Body) -> bool:
    # For a short body one search is quicker than three.
    if not body.memo:
        return bool(_ANY_OF_THOSE.search(body.data))
    return any(map(body.holds, _NEEDS_ITS_NEIGHBOURS))


def wrap(body: Body, entries: Sequence[Raw]) -> list[Raw]:
    """Return the items of this request as messages."""
    if _needs_its_neighbours(body):
        return grouped.Grouper("input", _Head, _InOrder().role).wrap(entries)
    return _GROUPER.wrap(entries, body.memo)


def without_repeats(body: Body, messages: list[Raw]) -> list[Raw]:
    """Drop the agent's copy of a compaction that a restored turn has brought back.

    One that opens a reply looks just like one that the agent asked for, so it is a message of its own.
    """
    if not body.holds(b'"compaction"'):
        return messages
    in_turns = set()
    alone = {}
    for at, raw in enumerate(messages):
        if _MAY_BE_COMPACTING.search(raw):
            message = loads(raw)
            if message["role"] == "assistant":
                in_turns |= _compacting_keys(message)
            else:
                alone[at] = _compacting_keys(message)
    repeats = {at for at, keys in alone.items() if keys & in_turns}
    return [raw for at, raw in enumerate(messages) if at not in repeats]


def _compacting_keys(message: Json) -> set[str]:
    compacting = [item for item in grouped.items_of(message) if item.get("type") in _COMPACTING]
    # Some clients leave out the ids.
    return {as_text(item.get("encrypted_content") or item.get("id")) for item in compacting} - {""}
