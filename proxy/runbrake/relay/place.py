"""One request's wait for room under its ceilings.

Only the first of each queue asks the store again and again, so the rest cost nothing. A settlement in this process
wakes it at once. While nobody waits and the ceilings are far, a request does no work here.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core.accounting import ceilings, turns
from runbrake.core.accounting.turns import Room, Ticket
from runbrake.core.faults import Cause, Fault
from runbrake.core.transaction import Transaction
from runbrake.engine.inputs import Failed, Input
from runbrake.engine.results import Admitted, CallJudged, MustWaitForHolds
from runbrake.relay.context import RequestContext
from runbrake.relay.waiting import MAX_WAITING

FIRST_PAUSE = 0.01
LONGEST_PAUSE = 0.25


class NotYet(Fault):
    """A decision is thrown away, and is to be made again after a wait. The agent hears of it if the wait runs out."""


class _Seen(NamedTuple):
    """What the latest run of a decision found."""

    rooms: Mapping[str, Room] = {}
    """The ceilings as the decision leaves them, or as it found them if it must wait."""
    amounts: Mapping[str, int] = {}
    """What it takes from each, or would take. This is worked out only if somebody waits."""


_NOTHING_SEEN = _Seen()


class Place:
    """One exchange's place in the queues. Whatever happens, `leave` must follow."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._queues = context.services.queues
        self._seen = _NOTHING_SEEN
        self._transaction: Transaction | None = None
        """That of the latest run of a decision."""
        self._admission: tuple[Admitted | CallJudged, Transaction] | None = None
        """That of the call in flight."""
        self._name = ""
        self._since = 0.0
        self._deadline = 0.0
        """It is 0 between one wait and the first decision of the next."""
        self._tickets: dict[str, Ticket] = {}
        self._woken: asyncio.Event | None = None
        self._pause = FIRST_PAUSE

    # Deciding

    def decide(self, decision: Callable[[Transaction], Input], transaction: Transaction) -> Input:
        """Make the decision, and raise NotYet if it takes room that is owed to others or that cannot be read."""
        self._seen = _NOTHING_SEEN
        self._transaction = transaction
        if not self._deadline:
            self._since = transaction.now
            self._deadline = time.monotonic() + self._context.config.trajectories.wait
            self._name = ""
        state, levels = transaction.state, transaction.levels
        result = decision(transaction)
        if transaction.holds:
            self._check_budgets_were_read(transaction)

        must_wait = isinstance(result, MustWaitForHolds)
        if not must_wait and self._queues.is_quiet:
            return result
        trajectory = self._context.trajectory
        policy = self._policy(result, transaction)
        after = turns.rooms(trajectory, policy, transaction)
        self._seen = _Seen(after)
        if not must_wait and not any(map(self._queues.has_waiters, after)):
            return result

        start = transaction.trial()
        start.state, start.levels = state, levels
        before = turns.rooms(trajectory, policy, start)
        if must_wait:
            self._seen = _Seen(after, turns.wanted(trajectory, policy, start, decision))
            return result
        amounts = turns.taken(before, after)
        if self._may_wait and any(self._queues.makes_way(*each) for each in self._wishes(_Seen(before, amounts))):
            self._seen = _Seen(before, amounts)
            raise NotYet(Cause.BUDGET_HELD, "calls that came earlier wait for what is left of the budget; try again")
        self._seen = _Seen(after, amounts)
        return result

    def _check_budgets_were_read(self, transaction: Transaction) -> None:
        budget = transaction.unread_budget()
        if budget and not self._context.services.allow_on_store_error:
            problem = f"the model's reply has calls that spend from {budget.name}, which cannot be read"
            raise NotYet(Cause.STORE_FAILED, f"runbrake's store failed, and {problem}; try again")

    def _policy(self, result: Input, transaction: Transaction) -> Policy:
        if isinstance(result, Admitted | CallJudged):
            return result.policy
        return self._context.environment.policy_for(transaction.state)

    @property
    def _may_wait(self) -> bool:
        return time.monotonic() < self._deadline and (self._woken is not None or self._queues.waiting < MAX_WAITING)

    def _ticket(self, amount: int) -> Ticket:
        self._name = self._name or self._queues.new_name()
        return Ticket(self._since, self._name, amount)

    def _wishes(self, seen: _Seen) -> list[tuple[str, Ticket, Room]]:
        amounts = seen.amounts.items()
        return [(name, self._ticket(amount), seen.rooms[name]) for name, amount in amounts if name in seen.rooms]

    def go_on(self, result: Input) -> None:
        """Take in the result of a decision that waits no longer."""
        seen = self._seen
        has_waited = bool(self._tickets)
        if isinstance(result, Admitted | CallJudged) and self._transaction:
            self._admission = result, self._transaction
            for ceiling, ticket, _ in self._wishes(seen):
                self._queues.note_hold(ceiling, ticket)
        self.leave()
        if has_waited:
            for ceiling, room in seen.rooms.items():
                self._queues.call(ceiling, room)

    # Waiting

    async def wait(self) -> bool:
        """Wait until it is time to decide again. Return False if there was no room to wait."""
        # A decision that came with a settlement has not been seen here, so it is simply made again.
        if not self._deadline:
            return True
        if not self._woken:
            if self._queues.waiting >= MAX_WAITING:
                return False
            self._queues.waiting += 1
            self._woken = asyncio.Event()
            self._pause = FIRST_PAUSE
        self._line_up(self._woken)

        seconds = self._deadline - time.monotonic()
        if self._lead_queues() or not self._tickets:
            seconds = min(seconds, self._pause * random.uniform(0.5, 1.5))
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()
        return True

    async def wait_out(self, not_yet: NotYet) -> Failed | None:
        """Wait until a decision that was thrown away is worth making again. Return the fault if it never is."""
        if not_yet.cause is not Cause.STORE_FAILED:
            await self.wait()
            return None
        # A reply that waits for the store must not keep the front of a queue.
        self._move_to({})
        while self._may_wait:
            await asyncio.sleep(LONGEST_PAUSE)
            if not self._context.services.journal.health.failing:
                return None
        return Failed(not_yet.with_traceback(None))

    def _line_up(self, woken: asyncio.Event) -> None:
        """Queue only for the ceilings that lack room, or one run's own limit would hold up all who share a budget."""
        wishes = self._wishes(self._seen)
        lacking = [each for each in wishes if not self._queues.fits(*each)]
        if wishes and not lacking:
            # A rule asks for more room than the call takes, as it does for a wrap-up.
            lacking = [min(wishes, key=lambda wish: wish[2].free / wish[1].amount)]
        tickets = {ceiling: ticket for ceiling, ticket, _ in lacking}
        # A ticket that stays must keep its amount, or the change would wake the next in its queue.
        self._move_to({ceiling: self._tickets.get(ceiling, ticket) for ceiling, ticket in tickets.items()})
        for ceiling, ticket in self._tickets.items():
            self._queues.join(ceiling, ticket, woken)

        services = self._context.services
        if self._tickets and not self._queues.is_exchanging:
            self._queues.is_exchanging = True
            services.finish_later(self._queues.keep_exchanging(services.journal))

    def _move_to(self, tickets: dict[str, Ticket]) -> None:
        for ceiling, ticket in self._tickets.items():
            if ceiling not in tickets:
                self._queues.leave(ceiling, ticket)
        self._tickets = tickets

    def _lead_queues(self) -> bool:
        """Pass on what was seen to each queue in which this request is the first, and say whether there is one."""
        led = [ceiling for ceiling, ticket in self._tickets.items() if self._queues.is_first(ceiling, ticket)]
        for ceiling in led:
            self._queues.call(ceiling, self._seen.rooms[ceiling], but=self._tickets[ceiling])
        return bool(led)

    def leave(self) -> None:
        self._deadline = 0
        self._transaction = None
        if self._woken:
            self._move_to({})
            self._queues.waiting -= 1
            self._woken = None

    # Settling

    async def settle(self, settlement: Awaitable[Input]) -> Input:
        """Store a settlement, and let in those who wait for its hold."""
        if not self._admission:
            return await settlement
        (result, transaction), self._admission = self._admission, None
        journal = self._context.services.journal

        # The agent may ask again at once, so this is the time to learn of waiters in other processes.
        crowded = []
        if isinstance(result, CallJudged) or result.allowance.crowds:
            rooms = turns.rooms(self._context.trajectory, result.policy, transaction)
            crowded = [name for name, room in rooms.items() if ceilings.is_crowded(room.left, room.held)]
        hearing = None
        if crowded:
            hearing = self._context.services.finish_later(self._queues.exchange(journal, crowded))
        try:
            return await settlement
        finally:
            if hearing:
                await hearing
            if not self._queues.is_quiet:
                for ceiling in turns.rooms(self._context.trajectory, result.policy, transaction):
                    self._queues.note_settlement(ceiling, self._name)
