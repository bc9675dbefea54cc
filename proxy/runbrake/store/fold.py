"""One trajectory in memory: the fold of its log, and what this process still owes the store."""

import asyncio
import secrets
from collections import OrderedDict, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec

from runbrake.core.accounting import ledger
from runbrake.core.events import FORMAT, Record
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.store.base import Head, Missed, Stored

MAX_CACHED = 2048
MAX_CACHED_BYTES = 32 * 2**20
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def seal(transaction: Transaction) -> Stored:
    return Stored(
        secrets.token_hex(8), _encode(Record(FORMAT, transaction.now, transaction.events, transaction.revision))
    )


def unseal(stored: Stored) -> Record:
    try:
        record = _decode(stored.data)
    except msgspec.DecodeError:
        record = None
    if record is None or record.format > FORMAT:
        raise Fault(Cause.STORE_FAILED, "this trajectory's log is damaged, or was written by a later runbrake")
    return record


def _after(state: State, backlog: Collection[Stored]) -> State:
    state = state.fork() if backlog else state
    for record in map(unseal, backlog):
        for event in record.events:
            state.apply(event, record.at)
    return state


class Fold:
    def __init__(self) -> None:
        self.state = State()
        """With the backlog."""
        self.head = Head()
        self.size = 0
        self.backlog: deque[Stored] = deque()
        """Decisions made while the store was down."""
        self.unposted: list[ledger.Posting] = []
        """Postings of stored records that this process has not seen the books take."""
        self.lock = asyncio.Lock()
        self.users = 0
        self._stored = self.state

    def commit(self, record: Stored, transaction: Transaction) -> None:
        self._stored = transaction.state
        self.unposted += transaction.postings
        self._advance(record)
        self.state = _after(self._stored, self.backlog)

    def defer(self, record: Stored) -> None:
        self.backlog.append(record)
        self.state = _after(self.state, [record])

    def catch_up(self, missed: Missed) -> None:
        records = [unseal(stored) for stored in missed.records]
        if missed.start == 0:
            self._stored, self.head, self.size = State(), Head(), 0
        state = self._stored = self._stored.fork()
        for stored, record in zip(missed.records, records, strict=True):
            for event in record.events:
                self.unposted += ledger.postings(state, event, record.at)
                state.apply(event, record.at)
            self._advance(stored)
        if self.backlog and missed.records == [self.backlog[0]] and missed.start:
            self.backlog.popleft()  # `state` has had it all along
        else:
            tokens = {stored.token for stored in missed.records}
            self.backlog = deque(stored for stored in self.backlog if stored.token not in tokens)
            self.state = _after(self._stored, self.backlog)

    def _advance(self, stored: Stored) -> None:
        self.head = Head(self.head.length + 1, stored.token)
        self.size += len(stored.data)


class Folds:
    """A bounded cache. A fold that is in use, or owes the store something, stays."""

    def __init__(self) -> None:
        self.owing: dict[str, Fold] = {}
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._size = 0

    @contextmanager
    def use(self, trajectory: str) -> Iterator[Fold]:
        fold = self._folds.get(trajectory) or self._folds.setdefault(trajectory, Fold())
        self._folds.move_to_end(trajectory)
        fold.users += 1
        try:
            yield fold
        finally:
            fold.users -= 1
            self._size += fold.size - self._sizes.get(trajectory, 0)
            self._sizes[trajectory] = fold.size
            if fold.backlog or fold.unposted:
                self.owing[trajectory] = fold
            else:
                self.owing.pop(trajectory, None)
            self._evict(keep=trajectory)

    def _evict(self, keep: str) -> None:
        while len(self._folds) > MAX_CACHED or self._size > MAX_CACHED_BYTES:
            spare = (key for key, fold in self._folds.items() if not (fold.users or key in self.owing or key == keep))
            if (key := next(spare, None)) is None:
                return
            del self._folds[key]
            self._size -= self._sizes.pop(key)
