"""One trajectory in memory: the fold of its log, and what this process has yet to write to the store."""

import asyncio
import secrets
from collections import deque
from collections.abc import Collection, Sequence
from copy import copy

from msgspec.structs import replace

from runbrake.core.accounting import ledger
from runbrake.core.events import HistoryEdited, Record
from runbrake.core.records import CODEC, cleaned
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.store.hidden_turns import BULKY_BYTES, Address, Contents, HiddenTurns
from runbrake.store.logs import Head, Stored, Turns
from runbrake.store.snapshots import Snapshot

EMPTY_SIZE = 2**13
"""About how much memory a state takes before its first step."""
GROWTH = 2
"""Until it is next measured, a state is taken to grow by so many bytes for each byte of its records."""
SNAPSHOT_BYTES = 2**17
"""The least that a log grows between two snapshots."""
POSTED_AT_ONCE = 200


class Cleaned(Stored):
    """A record whose text differs from its transaction's, which could not be encoded as it was."""


def seal(transaction: Transaction) -> Stored:
    """Encode the transaction's events as one record, under a new token. No text can make it fail."""
    token = secrets.token_hex(8)
    try:
        return Stored(token, CODEC.encode(transaction.now, transaction.events, transaction.revision))
    except UnicodeEncodeError:
        events = [cleaned(event) for event in transaction.events]
        return Cleaned(token, CODEC.encode(transaction.now, events, transaction.revision))


def unseal(stored: Stored) -> Record:
    """Decode a record. Raise Fault if this release cannot understand it."""
    return CODEC.decode(stored.data)


def state_after(state: State, records: Collection[Stored]) -> State:
    """Return the state that follows the records, and leave the given one as it is."""
    if not records:
        return state
    state = state.fork()
    for record in map(unseal, records):
        for event in record.events:
            state.apply(event, record.at)
    return state


class Fold:
    def __init__(self, trajectory: str, contents: Contents) -> None:
        self.trajectory = trajectory
        self.backlog: deque[Stored] = deque()
        """The records of decisions that were made while the store was down."""
        self.unposted: list[ledger.Posting] = []
        """The postings of stored records that this process has not yet seen the store take."""
        self.unposted_earlier: list[ledger.Posting] = []
        """The same for the earlier part of a long stretch of other processes' records. No request waits for these."""
        self.lock = asyncio.Lock()
        self.users = 0
        self.turns = Turns.RESPECT
        self._contents = contents
        self.start_again()

    def start_again(self) -> None:
        """Go back to an empty log."""
        self.skip_to(Snapshot(Head(), State(), [], EMPTY_SIZE))

    def skip_to(self, snapshot: Snapshot) -> None:
        self.head = snapshot.head
        self.stored_state = snapshot.state
        """The state after the stored records alone."""
        self.state = state_after(snapshot.state, self.backlog)
        """The state after the stored records and then the backlog."""
        self.hidden = snapshot.hidden
        """Where the log has its bulky hidden turns, in their order."""
        self.measured_size = snapshot.size
        """The memory that the state took at the last snapshot."""
        self.begin_snapshot()

    def begin_snapshot(self) -> None:
        self._bytes_since = 0
        """By how much the log has grown since the last snapshot."""
        self._hidden_bytes_since = 0

    @property
    def size(self) -> int:
        """About how much memory the state takes."""
        return self.measured_size + GROWTH * (self._bytes_since - self._hidden_bytes_since)

    @property
    def is_due_a_snapshot(self) -> bool:
        # A snapshot costs in proportion to the state, so the log must have grown in proportion too.
        return self._bytes_since >= max(SNAPSHOT_BYTES, self.measured_size // 2)

    @property
    def has_unposted(self) -> bool:
        return bool(self.unposted or self.unposted_earlier)

    @property
    def has_to_write(self) -> bool:
        return bool(self.backlog) or self.has_unposted or self.is_due_a_snapshot

    def note_losses(self, in_a_row: int) -> None:
        """Demand turns after two lost races for the log, until a decision is stored at once.

        One loss only shows that another process served the run last.
        """
        if in_a_row > 1:
            self.turns = Turns.DEMAND
        elif not in_a_row:
            self.turns = Turns.RESPECT

    def lend_state(self) -> State:
        """Return the state for a decision. The hidden turns that are in memory stay so while its request keeps it."""
        if not self.hidden:
            return self.state
        return self.state.holding(self._contents.in_memory(self.hidden))

    def commit(self, record: Stored, transaction: Transaction) -> None:
        """Take in a record that this process has just appended."""
        for event in transaction.events:
            if isinstance(event, HistoryEdited) and _must_be_read_back(event, record):
                self.take_in([record])
                return
        self.stored_state = transaction.state
        if self.hidden:
            self.stored_state = transaction.state.holding(())
        self.unposted += transaction.postings
        self._advance(record)
        self.state = state_after(self.stored_state, self.backlog)

    def defer(self, record: Stored) -> None:
        """Take in a record that must wait for the store to come back."""
        self.backlog.append(record)
        self.state = state_after(self.state, [record])

    def take_in(self, records: Sequence[Stored]) -> None:
        """Take in the records that follow the head in the store."""
        # All are decoded first, so that one that cannot be read leaves the fold as it was.
        decoded = [unseal(stored) for stored in records]

        # Their writer may have died before it posted their spend. Posting it again does no harm.
        state = self.stored_state.fork()
        self.stored_state = state
        for stored, record in zip(records, decoded, strict=True):
            if len(stored.data) >= BULKY_BYTES:
                self._set_hidden_turns_aside(stored, record)
            for event in record.events:
                if isinstance(event, ledger.POSTED):
                    self.unposted += ledger.postings(state, event, record.at)
                state.apply(event, record.at)
            self._advance(stored)
        self.unposted_earlier += self.unposted[:-POSTED_AT_ONCE]
        del self.unposted[:-POSTED_AT_ONCE]

        if len(self.backlog) > 1 and list(records) == [self.backlog[0]]:
            # `state` has had this record all along, so the rest of the backlog need not be folded again.
            self.backlog.popleft()
        else:
            tokens = {stored.token for stored in records}
            self.backlog = deque(stored for stored in self.backlog if stored.token not in tokens)
            self.state = state_after(state, self.backlog)

    def bring_up_earlier_postings(self) -> None:
        """Make the next batch of `unposted_earlier` part of `unposted`."""
        self.unposted[:0] = self.unposted_earlier[:POSTED_AT_ONCE]
        del self.unposted_earlier[:POSTED_AT_ONCE]

    def twin(self) -> "Fold":
        """Return a fold of the same stored records, which can read on without this one's lock."""
        other = copy(self)
        other.state = self.stored_state
        other.hidden = self.hidden.copy()
        other.backlog = deque()
        other.unposted = []
        other.unposted_earlier = []
        return other

    def follow(self, twin: "Fold") -> None:
        """Move on to where a twin has read. This fold must not have moved since, and must have no backlog."""
        self.skip_to(Snapshot(twin.head, twin.stored_state, twin.hidden, twin.measured_size))
        self._bytes_since = twin._bytes_since
        self._hidden_bytes_since = twin._hidden_bytes_since
        self.unposted += twin.unposted
        self.unposted_earlier += twin.unposted_earlier

    def _set_hidden_turns_aside(self, stored: Stored, record: Record) -> None:
        for place, event in enumerate(record.events):
            if isinstance(event, HistoryEdited) and event.hidden:
                address = Address(self.trajectory, self.head.length, stored.token, place)
                self.hidden.append(address)
                self._contents.add(address, event.hidden)
                self._hidden_bytes_since += sum(map(len, event.hidden))
                record.events[place] = replace(event, hidden=HiddenTurns(address, len(event.hidden), self._contents))

    def _advance(self, stored: Stored) -> None:
        self.head = Head(self.head.length + 1, stored.token)
        self._bytes_since += len(stored.data)


def _must_be_read_back(event: HistoryEdited, record: Stored) -> bool:
    """Tell whether a state must have the event's hidden turns in another form than the transaction had."""
    if not event.hidden:
        return False
    # Turns that are carried over from another log must not be read from there, since that log may end first.
    return len(record.data) >= BULKY_BYTES or isinstance(event.hidden, HiddenTurns)
