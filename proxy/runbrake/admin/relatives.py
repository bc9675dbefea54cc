"""Tells people how a trajectory was put together: what named it, why each conversation is in it, and its children.

The terminal and the dashboard both show these fields, which come with the timeline.
"""

from decimal import Decimal
from heapq import nlargest
from typing import Any

from runbrake.admin import views
from runbrake.core.types import IdentifiedBy
from runbrake.store.catalog import Catalog, Filter

MAX_ROWS = 50
"""Of more conversations or children, the dearest are shown."""
_NO_SUMMARY: dict[str, object] = {"policy": "", "labels": {}, "state": None, "outcome": None}
_HOW_NAMED: dict[str, str] = {
    IdentifiedBy.HEADER: "named by its header",
    IdentifiedBy.PATH: "named in its path",
    IdentifiedBy.ID_FROM: "named through id_from",
    IdentifiedBy.CLIENT: "named by its client",
    IdentifiedBy.INFERENCE: "followed by inference",
}
_WHY_JOINED = {
    "first": "it opened the trajectory",
    "id": "it named the trajectory",
    "continuation": "it continues one of this run's replies",
    "call_id": "it holds the id of one of this run's calls",
    "argument": "its task is an argument of one of this run's calls",
    "quote": "it quotes one of this run's replies",
    "handoff": "it took over the user's request from another agent",
    "restart": "it started the task again just after a stop",
    "retry": "it sent one of this run's requests again",
}


def why_joined(joined_by: str) -> str:
    """A word that a later release stored is shown as it is."""
    return _WHY_JOINED.get(joined_by, joined_by)


async def of(trajectory: dict[str, Any], catalog: Catalog) -> dict[str, object]:
    """Return the fields to add to a trajectory's document."""
    identified_by = trajectory["identified_by"]
    return {
        "identified": _HOW_NAMED.get(identified_by, identified_by),
        "conversation_rows": _conversation_rows(trajectory["conversations"]),
        "child_rows": await _child_rows(trajectory["child_trees"], catalog),
    }


def _conversation_rows(conversations: list[dict[str, Any]]) -> list[dict[str, object]]:
    dearest = {each["id"] for each in nlargest(MAX_ROWS, conversations, key=lambda each: Decimal(each["cost"]))}
    return [each | {"why": why_joined(each["joined_by"])} for each in conversations if each["id"] in dearest]


async def _child_rows(child_trees: dict[str, Any], catalog: Catalog) -> list[dict[str, object]]:
    """Each row counts the child's descendants too, so that the rows and the parent add up to the tree."""
    if not child_trees:
        return []
    dearest = nlargest(MAX_ROWS, child_trees, key=lambda child: Decimal(child_trees[child]["cost"]))
    summaries = await catalog.page(Filter(ids=dearest), "cost", None, MAX_ROWS)
    rows = {summary.id: views.row(summary) for summary in summaries}
    # A child has no summary if it has expired, or has made no request of its own. It still counts.
    return [rows.get(child, _NO_SUMMARY) | {"id": child} | child_trees[child] for child in dearest]
