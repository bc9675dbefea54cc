"""Who may take room under a ceiling while others wait for it.

A call goes ahead of those that wait only if it leaves them what they need. But a waiter that is **stuck**, because the
calls that were there before it hold too much, is owed nothing yet: those calls may last long, or may even depend on the
newcomer. Once only calls that have passed it stand in its way, no more may pass.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core.accounting import ceilings
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction


class Room(NamedTuple):
    """Where one ceiling stands."""

    left: int
    """What is not spent."""
    held: int

    @property
    def free(self) -> int:
        return self.left - self.held


class Ticket(NamedTuple):
    """What one request needs, or has taken, under one ceiling. Tickets sort in the order of their turns."""

    since: float
    name: str
    amount: int

    def is_before(self, other: "Ticket") -> bool:
        return self[:2] < other[:2]

    def needs(self, room: Room) -> int:
        """A call that is larger than all that is left has its cap lowered."""
        return max(0, min(self.amount, room.left))


def rooms(trajectory: str, policy: Policy, transaction: Transaction) -> dict[str, Room]:
    """Return each enforced ceiling, under a name that is the same for all the trajectories that share it."""
    found = {}
    for ceiling in ceilings.of_the_tree(policy, transaction):
        name = f"{ceiling.ancestor_id or trajectory} {ceiling.outcome} {ceiling.guardrail}"
        found[name] = Room(ceiling.room, ceiling.held)
    for counter, level in transaction.levels.items():
        if counter.shadow or level.is_unread:
            continue
        name = counter.slot.counter if counter.is_quota else counter.key
        # The transaction counts its own holds as spent, but to other calls they are holds.
        own = sum(need.amount for need in transaction.holds if counter.key in need.counters)
        found[name] = Room(counter.limit - level.used + own, level.held + own)
    return found


def taken(before: Mapping[str, Room], after: Mapping[str, Room]) -> dict[str, int]:
    """Return what a decision has taken from each ceiling, by a hold or for good."""
    changes = {name: room.free - after[name].free for name, room in before.items() if name in after}
    return {name: amount for name, amount in changes.items() if amount > 0}


def wanted(
    trajectory: str, policy: Policy, start: Transaction, decision: Callable[[Transaction], object]
) -> dict[str, int]:
    """Return what a decision that must wait would take from each ceiling, if nothing were held."""
    trial = start.trial()
    trial.levels = {counter: level._replace(held=0) for counter, level in start.levels.items()}
    before = rooms(trajectory, policy, trial)
    trial.ignores_holds = True
    with suppress(Fault):
        decision(trial)
    trial.ignores_holds = False
    return taken(before, rooms(trajectory, policy, trial))


def fits(ticket: Ticket, room: Room, waiting: Iterable[Ticket], passers: Collection[Ticket]) -> bool:
    """Say whether there is room for a request beside what is owed to those before it."""
    spare = room.free - ticket.needs(room)
    for earlier in waiting:
        if spare < 0:
            break
        if earlier.is_before(ticket):
            spare -= _owed_to(earlier, room, passers)
    return spare >= 0


def called(room: Room, waiting: Iterable[Ticket], passers: Collection[Ticket]) -> Iterator[Ticket]:
    """Yield each waiter whose turn it is, and all of them if there is nothing left to wait for."""
    free = room.free
    for ticket in sorted(waiting):
        if room.left <= 0 or ticket.needs(room) <= free:
            yield ticket
        elif free < 0:
            return
        free -= _owed_to(ticket, room, passers)


def _owed_to(ticket: Ticket, room: Room, passers: Collection[Ticket]) -> int:
    held_by_passers = sum(passer.amount for passer in passers if ticket.is_before(passer))
    is_stuck = ticket.needs(room) > room.free + held_by_passers
    if is_stuck:
        return 0
    return ticket.needs(room)
