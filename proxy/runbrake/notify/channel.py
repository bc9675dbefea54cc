"""Queues and retries the notifications of one hook. Hooks share nothing, so a dead one holds up no other."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from runbrake import log
from runbrake.notify.messages import Notification
from runbrake.notify.outbox import Outbox, Owed
from runbrake.notify.receiver import Receiver, Undelivered
from runbrake.store.base import StoreError

MAX_QUEUED = 1000
"""The most pauses that wait for one hook, and apart from them the most other notifications."""
AT_ONCE = 32
"""The most attempts under way for new pauses, and apart from them for all else."""
FIRST_ATTEMPT_SECONDS = 7
"""With the first wait, this keeps the first retry within 10 s even if the hook hangs."""
RETRY_SECONDS = 15
WAITS = (1, 4, 10, 20, 30, *[60] * 25)
"""The most seconds before each retry. Together they last about as long as a pause does by default."""
CLOSING_SECONDS = 1.5
_CLEARING_UP_SECONDS = 0.4

Gate = Callable[[], Awaitable[Notification | None]]
"""It returns what is to be sent after all, which may be nothing, or a summary in the notification's place."""


@dataclass
class _Delivery:
    notification: Notification
    failures: int = 0
    owed: Owed | None = None
    """Its entry in the outbox, once it has one."""
    is_in_the_outbox: bool = False
    """Whether a ticket must be taken before the next attempt."""
    is_inherited: bool = False
    """Another process left it, and this one has yet to get its ticket."""


class Channel:
    def __init__(self, receiver: Receiver, outbox: Outbox, count: Callable[[int, str], None]) -> None:
        """`count` is told the hook's place and each result."""
        self.receiver = receiver
        """A reload may replace it, and the retries then go to the new one."""
        self._outbox = outbox
        self._count = count
        self._pauses: dict[str, asyncio.Task[None]] = {}
        self._others: dict[str, asyncio.Task[None]] = {}
        self._lane_of_new_pauses = asyncio.Semaphore(AT_ONCE)
        self._lane_of_the_rest = asyncio.Semaphore(AT_ONCE)
        self._closing = asyncio.Event()

    def send(self, notification: Notification, gate: Gate | None = None) -> None:
        self._start(_Delivery(notification), gate)

    def take_over(self, notification: Notification, owed: Owed, failures: int) -> None:
        self._start(_Delivery(notification, failures, owed, is_in_the_outbox=True, is_inherited=True), None)

    def count(self, result: str) -> None:
        self._count(self.receiver.place, result)

    async def rest(self, seconds: float) -> bool:
        """Wait so long, and return True. Return False as soon as the process is shutting down."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()
        return not self._closing.is_set()

    async def close(self) -> None:
        """Give all that is queued one more attempt, in a moment."""
        self._closing.set()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSING_SECONDS)
        self.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLEARING_UP_SECONDS)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    @property
    def _tasks(self) -> list[asyncio.Task[None]]:
        return [*self._pauses.values(), *self._others.values()]

    def _start(self, delivery: _Delivery, gate: Gate | None) -> None:
        name = delivery.notification.id
        queue = self._pauses if delivery.notification.pending else self._others
        if name in queue:
            return
        if len(queue) >= MAX_QUEUED:
            self._give_up(delivery, f"{MAX_QUEUED:,} notifications wait for it already")
            return
        queue[name] = asyncio.create_task(self._run(delivery, gate))
        queue[name].add_done_callback(lambda _: queue.pop(name))

    async def _run(self, delivery: _Delivery, gate: Gate | None) -> None:
        try:
            notification = await gate() if gate else delivery.notification
            if notification:
                delivery.notification = notification
                await self._deliver(delivery)
        except asyncio.CancelledError:
            if self._closing.is_set():
                await self._leave_in_the_outbox(delivery, 0)
            self._give_up(delivery, "the process is ending, or a reload has removed the hook")
            raise
        except Exception:  # noqa: BLE001
            log.logger.exception("internal_error")

    async def _deliver(self, delivery: _Delivery) -> None:
        while True:
            was_closing = self._closing.is_set()
            try:
                await self._attempt(delivery)
                return
            except Undelivered as error:
                problem = str(error)
            has_retries_left = delivery.failures < len(WAITS)
            wait = 0.0
            if has_retries_left:
                # Notifications that have failed together must not all come back together.
                wait = WAITS[delivery.failures] * random.uniform(0.7, 1)
                delivery.failures += 1
                await self._leave_in_the_outbox(delivery, wait)
            self.count("failed")
            if not has_retries_left or was_closing:
                break
            if delivery.failures == 1:
                self._log(delivery, problem, "it is tried again")
            await self.rest(wait)
        self._give_up(delivery, problem)

    async def _attempt(self, delivery: _Delivery) -> None:
        lane = self._lane_of_the_rest
        if delivery.notification.pending and not delivery.failures:
            lane = self._lane_of_new_pauses
        async with lane:
            if not await self._has_the_turn(delivery):
                return
            seconds = RETRY_SECONDS if delivery.failures else FIRST_ATTEMPT_SECONDS
            await self.receiver.post(delivery.notification, seconds)
        self.count("sent")

    async def _has_the_turn(self, delivery: _Delivery) -> bool:
        if not delivery.owed or not delivery.is_in_the_outbox:
            return True
        try:
            has_the_ticket = await self._outbox.take(delivery.owed)
        except StoreError:
            # An outage of the store must not silence a pause. The ticket may remain, and cause a repeat under its id.
            return not delivery.is_inherited
        delivery.is_in_the_outbox = False
        delivery.is_inherited = False
        return has_the_ticket

    async def _leave_in_the_outbox(self, delivery: _Delivery, wait: float) -> None:
        notification = delivery.notification
        if not notification.pending or not notification.trajectory or delivery.is_in_the_outbox:
            return
        owed = Owed(self.receiver.key, notification.trajectory["id"], notification.pending)
        if await self._outbox.leave(owed, delivery.failures, time.time() + wait, is_listed=owed == delivery.owed):
            delivery.owed = owed
            delivery.is_in_the_outbox = True

    def _give_up(self, delivery: _Delivery, problem: str) -> None:
        if delivery.is_in_the_outbox:
            self._log(delivery, problem, "it is left in the store, for another process that has this hook")
        else:
            self.count("dropped")
            self._log(delivery, problem, "it is dropped")

    def _log(self, delivery: _Delivery, problem: str, effect: str) -> None:
        notification = delivery.notification
        about = {"hook": self.receiver.place, "id": notification.id, "type": notification.type}
        log.warning("notification_failed", **about, problem=problem, effect=effect)
