"""The conversations of a trajectory, the open calls that they have claimed, and when they first heard of a stop."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part, table

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_CONVERSATIONS = 256
"""Past this, the one that has been quiet longest is forgotten. If it speaks again, it is taken for a new one."""


def shown_id(conversation: str) -> str:
    """Return a conversation's id as people see it. The first one's is stored as nothing, like an older release's."""
    return conversation or "1"


class Known(Struct, frozen=True):
    """A conversation, as it opened."""

    id: str
    role: ev.Role
    caller: str
    setup: ev.Setup
    task: str
    task_start: str
    users: str
    keeps_history: bool = False
    """It has sent a turn back. An agent that writes each request afresh never does."""


@dataclass
class Conversations(Part):
    known: BoundedMap[str, Known] = table(MAX_CONVERSATIONS)
    """By id, the one that spoke last at the end."""
    count: int = 0
    first_caller: str = ""
    end_user: str = ""
    """The first that any of them named."""

    claims: BoundedMap[str, str] = table()
    """The conversation that made each claim."""
    unanswered_claims: BoundedMap[str, str] = table(MAX_CONVERSATIONS)
    """The same, for the claims after which that conversation has had no reply."""
    hands_off_bare: bool = True
    """No call that was claimed for a handoff had arguments."""
    last_main_request: str = ""
    """The request that got the main conversations' latest reply, if that reply has calls."""
    has_answered: bool = False
    """There has been an answer at some time, so the user may have spoken again."""
    stop_delivered_at: float = 0

    def role_of(self, conversation: str) -> ev.Role:
        """A conversation that is not on record is the only one of an older release, or of a recording."""
        known = self.known.get(conversation)
        return known.role if known else "main"

    def has_claimed(self, grant: str) -> bool:
        return any(key.partition(" ")[0] == grant for key in self.claims)

    def next_turn(self, at: float) -> "Conversations":
        self.stop_delivered_at = 0
        return self

    def _join(self, event: ev.ConversationJoined, at: float, state: "State") -> None:
        self.first_caller = self.first_caller or event.caller
        self.end_user = self.end_user or event.end_user
        if event.conversation not in self.known:
            self.count += 1
            known = Known(
                event.conversation, event.role, event.caller, event.setup, event.task, event.task_start, event.users
            )
            self.known.put(known.id, known)
        for key in event.claims:
            self.claims.put(key, event.conversation)
            self.unanswered_claims.put(key, event.conversation)
            grant = state.calls.grants.get(key)
            if grant and grant.event.handover and not grant.event.handover.is_bare:
                self.hands_off_bare = False

    def _deliver_turn(self, event: ev.TurnDelivered, at: float, state: "State") -> None:
        known = self.known.get(event.conversation)
        if not known:
            return
        if event.depth and not known.keeps_history:
            known = replace(known, keeps_history=True)
        self.known.put(known.id, known)
        for key in [key for key, claimer in self.unanswered_claims.items() if claimer == known.id]:
            del self.unanswered_claims[key]

    def _grant(self, event: ev.CallGranted, at: float, state: "State") -> None:
        if event.request and not event.recounted and self.role_of(event.agent) == "main":
            self.last_main_request = event.request

    def _answer(self, event: ev.Answered, at: float, state: "State") -> None:
        self.has_answered = True
        self.last_main_request = ""

    def _deliver_stop(self, event: ev.StopDelivered, at: float, state: "State") -> None:
        self.stop_delivered_at = at

    def _stop(self, event: ev.Stopped, at: float, state: "State") -> None:
        self.stop_delivered_at = 0

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.ConversationJoined: _join,
        ev.TurnDelivered: _deliver_turn,
        ev.CallGranted: _grant,
        ev.Answered: _answer,
        ev.StopDelivered: _deliver_stop,
        ev.Stopped: _stop,
    }
