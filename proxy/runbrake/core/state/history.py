"""The edits that make the history which the model reads differ from the agent's, and the turns delivered."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part, table

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_EDITS = 65_536
"""A trajectory with more edits of one kind is stopped. None is ever forgotten: see `history/room.py`."""
MAX_EDITS_ONCE_STOPPED = 2 * MAX_EDITS
_NEVER_REACHED = 3 * MAX_EDITS
"""This leaves room for the edits of the requests that are in flight when no more are admitted."""
MAX_TURNS = 64
"""An older turn is not used to place its request, or to notice a truncation. No edit depends on that."""
MAX_EQUAL_TURNS = 8
"""How many earlier places are remembered for turns that have the same digest."""
MAX_WITNESSED = 256
"""A critic is told that the start of a longer chain is not shown."""


class Place(NamedTuple):
    """Where a turn stands among a request's messages, and how many turns precede it."""

    position: int
    depth: int
    conversation: str


@dataclass
class History(Part):
    edits: BoundedMap[ev.Anchor, ev.HistoryEdited] = table(_NEVER_REACHED)
    anchors: BoundedMap[str, tuple[ev.Anchor, ...]] = table(_NEVER_REACHED)
    """The keys of `edits`, by their turns' digests."""
    chains: BoundedMap[str, ev.Chained] = table(_NEVER_REACHED)
    """The same edits for a history that the provider keeps, by the reply id that the agent saw."""
    insertions: BoundedMap[tuple[str, str], ev.Inserted] = table(_NEVER_REACHED)
    amendments: BoundedMap[str, tuple[ev.Amended, ...]] = table(_NEVER_REACHED)
    """By their message's name. Equal messages have one at each position, the latest last."""
    amendment_count: int = 0
    has_notices: bool = False
    """Some of the amendments are notices."""
    announcements: BoundedMap[str, str] = table(_NEVER_REACHED)

    turns: BoundedMap[str, tuple[Place, ...]] = table(MAX_TURNS)
    """Where the latest turns should stand in the next request, by their digests."""
    witnessed: BoundedMap[str, ev.Witnessed] = table(MAX_WITNESSED)
    last_user_request: str = ""
    """The latest request that ended with a user's message. If it is sent again, it starts no new turn."""
    has_added_tools: bool = False
    has_owners: bool = False
    """Some of its content belongs to a caller other than the first. A chain always comes with an edit."""

    @property
    def has_edits(self) -> bool:
        return bool(self.edits or self.chains or self.insertions or self.amendments or self.announcements)

    @property
    def most_edits(self) -> int:
        """How many edits there are of the kind that has most."""
        return max(
            len(self.edits), len(self.chains), len(self.insertions), self.amendment_count, len(self.announcements)
        )

    def edits_of(self, turn: str) -> list[ev.HistoryEdited]:
        """Return the edits of the turns that have this digest."""
        return [self.edits[anchor] for anchor in self.anchors.get(turn, ()) if anchor in self.edits]

    def amendment(self, message: str, position: int) -> ev.Amended | None:
        for amendment in self.amendments.get(message, ()):
            if amendment.position == position:
                return amendment
        return None

    def of_owner(self, owner: str) -> "History":
        """Return the history with only the content that this owner may read. Cleanings and budgets are no content."""
        if not owner and not self.has_owners:
            return self
        own = self.copy()
        tables: list[BoundedMap[Any, Any]] = [own.edits, own.chains, own.insertions, own.witnessed]
        for events in tables:
            for key in [key for key, event in events.items() if event.owner != owner]:
                del events[key]
        return own

    def next_turn(self, at: float) -> "History":
        # The model's history only ever grows, whatever happens to the limits.
        return self

    def _edit(self, event: ev.HistoryEdited, at: float, state: "State") -> None:
        turn = event.anchor.turn
        anchors = self.anchors.pop(turn, ())
        if self.edits.pop(event.anchor, None):
            anchors = tuple(anchor for anchor in anchors if anchor != event.anchor)
        if not event.is_empty:
            self.edits.put(event.anchor, event)
            anchors += (event.anchor,)
        if anchors:
            self.anchors.put(turn, anchors)
        self.has_owners |= bool(event.owner)

    def _chain(self, event: ev.Chained, at: float, state: "State") -> None:
        self.chains.put(event.seen, event)

    def _insert(self, event: ev.Inserted, at: float, state: "State") -> None:
        self.insertions.put((event.prefix, event.before), event)
        self.has_owners |= bool(event.owner)

    def _amend(self, event: ev.Amended, at: float, state: "State") -> None:
        earlier = self.amendments.get(event.message, ())
        others = [amendment for amendment in earlier if amendment.position != event.position]
        self.amendments.put(event.message, (*others, event))
        self.amendment_count += len(others) + 1 - len(earlier)
        self.has_notices |= bool(event.notice)

    def _announce(self, event: ev.Announced, at: float, state: "State") -> None:
        self.announcements.put(event.prompt, event.text)

    def _place_turn(self, event: ev.TurnDelivered | ev.Truncated, at: float, state: "State") -> None:
        earlier = self.turns.get(event.turn, ())[-MAX_EQUAL_TURNS:]
        self.turns.put(event.turn, (*earlier, Place(event.position, event.depth, event.conversation)))

    def _witness(self, event: ev.Witnessed, at: float, state: "State") -> None:
        self.witnessed.put(event.reply, event)
        self.has_owners |= bool(event.owner)

    def _hear_user(self, event: ev.UserSpoke, at: float, state: "State") -> None:
        self.last_user_request = event.request

    def _add_tools(self, event: ev.ToolsAdded, at: float, state: "State") -> None:
        self.has_added_tools = True

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.HistoryEdited: _edit,
        ev.Chained: _chain,
        ev.Inserted: _insert,
        ev.Amended: _amend,
        ev.Announced: _announce,
        ev.TurnDelivered: _place_turn,
        ev.Truncated: _place_turn,
        ev.Witnessed: _witness,
        ev.UserSpoke: _hear_user,
        ev.ToolsAdded: _add_tools,
    }
