"""Cuts a call when its time is up, or when an operator stops its trajectory."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from runbrake.core.faults import Fault
from runbrake.core.rules import duration
from runbrake.core.transaction import Transaction
from runbrake.engine.halting import TIMER_TOLERANCE
from runbrake.relay.context import RequestContext

_WHILE_STILL_SECONDS = 1


class Deadline:
    """Whatever happens, `drop` must follow."""

    def __init__(
        self, context: RequestContext, cut: Callable[[], None], seconds: float | None, most: float | None
    ) -> None:
        """If `most` is later than `seconds`, it is `duration` that ends first, and a person may yet move that."""
        self._context = context
        self._cut = cut
        self._loop = asyncio.get_running_loop()
        self._latest = self._loop.time() + (math.inf if most is None else most)
        self._left = 0.0
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._wait(seconds, may_move=seconds != most)
        context.services.in_flight.on_stop(context.line, cut)

    def drop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._context.services.in_flight.forget(self._cut)

    def _wait(self, seconds: float | None, may_move: bool) -> None:
        if seconds is not None and seconds < math.inf:
            self._timer = self._loop.call_later(max(0, seconds), self._look_again if may_move else self._cut)

    def _look_again(self) -> None:
        self._timer = asyncio.create_task(self._cut_unless_moved())

    async def _cut_unless_moved(self) -> None:
        context = self._context

        def seconds_left(transaction: Transaction) -> float:
            left = duration.seconds_left(transaction, context.environment.policy_for(transaction.state))
            return math.inf if left is None else left

        try:
            # Dropping the deadline must not cut a write to the store.
            reading = context.services.finish_later(context.services.journal.decide(context.trajectory, seconds_left))
            left = await asyncio.shield(reading)
        except Fault:
            left = 0
        most = self._latest - self._loop.time()
        if left > TIMER_TOLERANCE:
            if left == self._left:
                # The clock stands still, and would be read in a tight loop.
                left = max(left, _WHILE_STILL_SECONDS)
            else:
                self._left = left
            self._wait(min(left, most), may_move=left < most)
        else:
            self._cut()


@asynccontextmanager
async def within(context: RequestContext, seconds: float | None, most: float | None) -> AsyncIterator[None]:
    """Raise TimeoutError where a `Deadline` would cut the block."""
    async with asyncio.timeout(None) as timeout:

        def cut() -> None:
            if not timeout.expired():
                timeout.reschedule(0)

        deadline = Deadline(context, cut, seconds, most)
        try:
            yield
        finally:
            deadline.drop()
