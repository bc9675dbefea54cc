"""Times how long Redis has been silent, and leaves out the time in which this process was not listening."""

import asyncio
from collections.abc import Callable

from runbrake.store.base import PATIENCE

SILENT_SECONDS = PATIENCE - 0.25
"""The rest of a request's patience is for finding the primary, and for the answer to the agent."""
TICK_SECONDS = 0.05
_MOST_A_TICK = 2 * TICK_SECONDS
"""A tick that comes later than this was held up by the event loop, which read no socket meanwhile either."""


class Silence:
    """A block that raises TimeoutError once `progress` has returned the same value for so many seconds."""

    def __init__(self, progress: Callable[[], object] = lambda: None, seconds: float = SILENT_SECONDS) -> None:
        self.stalls = 0
        """How often the event loop has been held up during the block."""
        self._progress = progress
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._timeout = asyncio.timeout(None)
        self._seen = progress()
        self._silent_for = 0.0

    async def __aenter__(self) -> "Silence":
        await self._timeout.__aenter__()
        self._schedule()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(kind, error, None)

    def _schedule(self) -> None:
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick, self._loop.time())

    def _tick(self, since: float) -> None:
        now = self._loop.time()
        if now - since > _MOST_A_TICK:
            self.stalls += 1
        self._silent_for += min(now - since, _MOST_A_TICK)
        progress = self._progress()
        if progress != self._seen:
            self._seen = progress
            self._silent_for = 0
        if self._silent_for < self._seconds:
            self._schedule()
        else:
            self._timeout.reschedule(now)
