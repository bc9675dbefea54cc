"""One run of a decision on one state. It counts only once the store has confirmed that state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.store.fold import Cleaned, seal, unseal
from runbrake.store.logs import PAGE_BYTES, Stored

T = TypeVar("T")
Decision = Callable[[Transaction], T]


@dataclass
class Attempt(Generic[T]):
    before: State
    transaction: Transaction
    record: Stored | None
    """The record to append, unless the decision added no event."""
    result: Callable[[], T]
    """Returns what the decision returned, or raises what it raised."""

    @property
    def is_large(self) -> bool:
        return self.record is not None and len(self.record.data) > PAGE_BYTES


def run(decision: Decision[T], transaction: Transaction) -> Attempt[T]:
    """Make the decision in the transaction, and encode the events that it adds."""
    before = transaction.state
    try:
        result = decision(transaction)
    except Fault as fault:
        return failed(before, transaction.now, fault)

    record = None
    if transaction.events:
        record = seal(transaction)
    if isinstance(record, Cleaned):
        transaction = _as_stored(record, before, transaction)
    return Attempt(before, transaction, record, lambda: result)


def failed(state: State, now: float, fault: Fault) -> Attempt[T]:
    """Return an attempt that stores nothing. Its fault is kept, since the state that caused it may be stale."""

    def result() -> T:
        raise fault

    return Attempt(state, Transaction(state, now), None, result)


def _as_stored(record: Stored, before: State, original: Transaction) -> Transaction:
    """Build the transaction again from the events as they are stored.

    This process then has the state that any other reader of the log has. Summaries, ledger keys, metrics and spans are
    all made from it, so none of them meets text that cannot be encoded.
    """
    transaction = Transaction(before, original.now, original.levels, original.may_lapse, original.ancestry)
    transaction.revision = original.revision
    for event in unseal(record).events:
        transaction.add(event)
    return transaction
