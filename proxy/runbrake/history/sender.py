"""Who sent a request and how it came to its trajectory, which decides what it may read and do there."""

from typing import NamedTuple

from runbrake.core.events import JoinedBy
from runbrake.core.state import State
from runbrake.core.state.conversations import Known
from runbrake.core.state.history import History


class Sender(NamedTuple):
    joined_by: JoinedBy = "id"
    caller: str = ""
    """A digest of the upstream, the credential and the end user."""
    sub_agent: str = ""
    """The name that the client gives its sub-agent, if it gives one."""
    is_resent: bool = False

    @property
    def is_identified(self) -> bool:
        return self.joined_by == "id"

    @property
    def is_related(self) -> bool:
        return self.joined_by not in ("id", "first", "continuation")

    def owner_in(self, state: State) -> str:
        """Return whose history edits the request reads and makes. It is empty for those of the first caller.

        An id vouches for all who use it. Without one, a related request could be anyone's who has seen the evidence.
        """
        if self.is_identified or state.conversations.first_caller in ("", self.caller):
            return ""
        return self.caller

    def history_in(self, state: State) -> History:
        """Return the part of the trajectory's history that the request may read."""
        return state.history.of_owner(self.owner_in(state))

    def may_start_a_turn(self, state: State, joined_by: JoinedBy) -> bool:
        """Tell whether a user's message at the end of the request may start the limits afresh, under `scope: turn`."""
        # These two repeat what the user has said before.
        if joined_by in ("handoff", "restart"):
            return False
        # A chat that rewrites its history is only related to its last turn. But evidence alone lifts no stop.
        return not (self.is_related and state.status.stop and self.owner_in(state))

    def may_read_reasons(self, state: State) -> bool:
        """Tell whether a critic's reasons, which may quote a conversation, can only be about the sender's own."""
        return self.is_identified or (not self.is_related and state.conversations.count == 1)

    def may_continue(self, known: Known) -> bool:
        return self.is_identified or known.caller == self.caller
