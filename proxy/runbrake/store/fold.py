"""One trajectory in memory: the fold of its log, and what this process has yet to write to the store."""

import asyncio
import secrets
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from runbrake.core.accounting import ledger
from runbrake.core.events import Record
from runbrake.core.records import CODEC, cleaned
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.store.logs import Head, Missed, Stored

MAX_CACHED = 2048
MAX_CACHED_BYTES = 32 * 2**20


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
    def __init__(self) -> None:
        self.state = State()
        """The state after the stored records and then the backlog."""
        self.stored_state = self.state
        """The state after the stored records alone."""
        self.head = Head()
        self.size = 0
        """The bytes of the stored records, which stand for the memory that the state takes."""
        self.backlog: deque[Stored] = deque()
        """The records of decisions that were made while the store was down."""
        self.unposted: list[ledger.Posting] = []
        """The postings of stored records that this process has not yet seen the store take."""
        self.lock = asyncio.Lock()
        self.users = 0

    def commit(self, record: Stored, transaction: Transaction) -> None:
        """Take in a record that this process has just appended."""
        self.stored_state = transaction.state
        self.unposted += transaction.postings
        self._advance(record)
        self.state = state_after(self.stored_state, self.backlog)

    def defer(self, record: Stored) -> None:
        """Take in a record that must wait for the store to come back."""
        self.backlog.append(record)
        self.state = state_after(self.state, [record])

    def catch_up(self, missed: Missed) -> None:
        """Take in the records that the store has and this fold lacks."""
        # All are decoded first, so that one that cannot be read leaves the fold as it was.
        records = [unseal(stored) for stored in missed.records]
        if missed.start == 0:
            self.stored_state = State()
            self.head = Head()
            self.size = 0

        # Their writer may have died before it posted their spend. Posting it again does no harm.
        state = self.stored_state.fork()
        self.stored_state = state
        for stored, record in zip(missed.records, records, strict=True):
            for event in record.events:
                self.unposted += ledger.postings(state, event, record.at)
                state.apply(event, record.at)
            self._advance(stored)

        if self.backlog and missed.start and missed.records == [self.backlog[0]]:
            # `state` has had this record all along, so the rest of the backlog need not be folded again.
            self.backlog.popleft()
        else:
            tokens = {stored.token for stored in missed.records}
            self.backlog = deque(stored for stored in self.backlog if stored.token not in tokens)
            self.state = state_after(state, self.backlog)

    def _advance(self, stored: Stored) -> None:
        self.head = Head(self.head.length + 1, stored.token)
        self.size += len(stored.data)


class Folds:
    """A cache that is bounded in count and in bytes. It never drops a fold that is in use or has something to write."""

    def __init__(self) -> None:
        self.unflushed: dict[str, Fold] = {}
        """The folds that have a backlog or unposted spend."""
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._total_size = 0

    @contextmanager
    def use(self, trajectory: str) -> Iterator[Fold]:
        """Lend the trajectory's fold. A new one is empty, and catches up at its first append."""
        if trajectory not in self._folds:
            self._folds[trajectory] = Fold()
        self._folds.move_to_end(trajectory)
        fold = self._folds[trajectory]
        fold.users += 1
        try:
            yield fold
        finally:
            fold.users -= 1
            self._total_size += fold.size - self._sizes.get(trajectory, 0)
            self._sizes[trajectory] = fold.size
            if fold.backlog or fold.unposted:
                self.unflushed[trajectory] = fold
            else:
                self.unflushed.pop(trajectory, None)
            self._evict(keep=trajectory)

    def state_of(self, trajectory: str) -> State:
        with self.use(trajectory) as fold:
            return fold.state

    def _evict(self, keep: str) -> None:
        while len(self._folds) > MAX_CACHED or self._total_size > MAX_CACHED_BYTES:
            trajectory = self._oldest_unneeded(keep)
            if trajectory is None:
                return
            del self._folds[trajectory]
            self._total_size -= self._sizes.pop(trajectory)

    def _oldest_unneeded(self, keep: str) -> str | None:
        for trajectory, fold in self._folds.items():
            if not (fold.users or trajectory in self.unflushed or trajectory == keep):
                return trajectory
        return None
