"""An open grant, and the index that finds a few of them among the many which an agent may leave unanswered."""

import sys
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Literal, TypeVar

from msgspec import Struct

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev

K = TypeVar("K")


class Grant(Struct, frozen=True):
    """A call that is allowed, and whose result has not come."""

    event: ev.CallGranted
    status: Literal["waiting", "running", "paused"]
    """`waiting` for the agent to run it, `running` at a tool endpoint, or `paused` because the tool wants input."""
    cost: int
    estimated: bool
    since: float
    rounds: int = 0
    """How often the call has been to its endpoint and must come again."""
    held_until: float = 0
    """While this is set, the shared budgets have the call's cost as a hold, and not as spent."""
    failures: int = 0
    """How often in a row its tool had failed when it left."""
    reported: bool = False
    """Its tool has reported a cost."""
    number: int = 0
    """Its place in the order of the open grants."""


Label = tuple[Literal["active", "request", "tool", "fingerprint", "approved", "handoff", "landmark"], Any]
Index = BoundedMap[K, tuple[Grant, ...]]
"""The grants under each key, the oldest first."""
ACTIVE: Label = ("active", None)
"""The label of each grant that does more than wait for the agent."""
APPROVED: Label = ("approved", None)
number_of = attrgetter("number")


def labels_of(grant: Grant) -> set[Label]:
    event = grant.event
    labels: set[Label] = {("request", event.request), ("tool", event.tool), ("fingerprint", event.fingerprint)}
    if grant.status != "waiting" or grant.held_until:
        labels.add(ACTIVE)
    if event.approved:
        labels.add(APPROVED)
    if event.handover:
        if event.handover.user_texts:
            labels.add(("handoff", event.agent))
        for argument in event.handover.arguments:
            labels.update(("landmark", key) for key, _ in argument.landmarks)
    return labels


def new_index() -> Index[Any]:
    """It needs no bound of its own, since the open grants have one."""
    return BoundedMap(sys.maxsize)


def indexes_of(grants: Collection[Grant]) -> tuple[Index[Label], Index[str]]:
    """Return the grants by their labels, and those that wait by their call ids."""
    by_label = _grouped((label, grant) for grant in grants for label in labels_of(grant))
    return by_label, _grouped((grant.event.call_id, grant) for grant in grants if grant.status == "waiting")


def _grouped(pairs: Iterable[tuple[K, Grant]]) -> Index[K]:
    groups: dict[K, list[Grant]] = {}
    for key, grant in pairs:
        groups.setdefault(key, []).append(grant)
    index = new_index()
    index.update((key, tuple(group)) for key, group in groups.items())
    return index


def file(index: Index[K], key: K, grant: Grant) -> None:
    others = index.get(key, ())
    at = bisect_left(others, grant.number, key=number_of)
    index[key] = (*others[:at], grant, *others[at:])


def unfile(index: Index[K], key: K, grant: Grant) -> None:
    filed = index[key]
    if len(filed) == 1:
        del index[key]
        return
    at = bisect_left(filed, grant.number, key=number_of)
    index[key] = filed[:at] + filed[at + 1 :]


class Latest(Mapping[str, ev.CallGranted]):
    """The latest call under each key of an index."""

    def __init__(self, index: Index[str]) -> None:
        self._index = index

    def __getitem__(self, key: str) -> ev.CallGranted:
        return self._index[key][-1].event

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)
