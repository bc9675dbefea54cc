"""A clock that a test moves by hand, for proxies in the test's own process."""

import asyncio
import time


class Clock:
    """Stands in for `time.time`. It stands still, so a slow machine cannot use up a duration or a lease."""

    def __init__(self):
        self._now = time.time()

    def __call__(self):
        return self._now

    def advance(self, seconds):
        """Move the time of day. Timers that are already set, such as the store's timeout, are left alone."""
        self._now += seconds

    def catch_up(self):
        """Move to the true time, so that what another process has stored since the clock stopped lies in the past."""
        self._now = time.time_ns() / 1e9

    def advance_with_timers(self, seconds):
        """Move the event loop's time too, so that a deadline or a renewal that falls in this span comes due at once.

        Every timer of the loop sees the jump. So use it on SQLite, which sets none, and never beside `eventually`.
        """
        self.advance(seconds)
        loop = asyncio.get_running_loop()
        loop_time = loop.time
        loop.time = lambda: loop_time() + seconds
