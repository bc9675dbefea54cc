"""Keeps one credential fresh, so that a request seldom waits for it."""

import asyncio
import math
import threading
import time
from contextlib import suppress

from runbrake import log
from runbrake.relay.upstream.auth.credential import Credential
from runbrake.relay.upstream.auth.sources import Source, explain

FETCH_SECONDS = 10
"""A fetch that takes longer has failed. Its result is still taken if it comes."""
SHORTEST_PAUSE = 1.0
"""The least time from the end of one fetch to the start of the next, however many requests ask."""
LONGEST_PAUSE = 60
"""The most time to the next fetch after a failure, and for keys that state no expiry."""
MAX_THREADS = 3
"""A library's call cannot be cut off, so this bounds those that hang."""
_EXPIRY_MARGIN = 30
"""A credential must outlast the request's way to the upstream, whose clock may also be ahead."""
_TRUSTED_SECONDS = 10
"""If an upstream rejects a credential this new, it lacks a permission, and another would fare no better."""


class Keeper:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.problem = ""
        """Why the last fetch failed, or nothing if it did not."""
        self._credential: Credential | None = None
        self._usable_until = 0.0
        self._fetch: asyncio.Task[None] | None = None
        self._fetch_ended = -math.inf
        self._threads = 0
        self._pause_after_failure = SHORTEST_PAUSE
        self._timer: asyncio.TimerHandle | None = None
        self._is_kept = False

    def start(self) -> None:
        """Fetch now, and from then on ahead of each expiry."""
        if not self._is_kept:
            self._is_kept = True
            self._refresh()

    def stop(self) -> None:
        """Fetch only for a request that asks, such as one that began before a reload."""
        self._is_kept = False
        if self._timer:
            self._timer.cancel()

    async def credential(self) -> Credential | None:
        """Return a valid credential, or None if none can be had now. `problem` then says why."""
        if not self._valid():
            # Unlike a plain await, this leaves the fetch to the other requests if this one is cancelled.
            await asyncio.wait([self._refresh()])
        return self._valid()

    def note_rejection(self) -> None:
        """An upstream has turned the credential away, so it may have been revoked."""
        if time.monotonic() - self._fetch_ended > _TRUSTED_SECONDS:
            self._refresh()

    def _valid(self) -> Credential | None:
        return self._credential if time.time() < self._usable_until else None

    def _refresh(self) -> asyncio.Task[None]:
        if not self._fetch or self._fetch.done():
            self._fetch = asyncio.create_task(self._fetch_once())
        return self._fetch

    async def _fetch_once(self) -> None:
        await asyncio.sleep(max(0, self._fetch_ended + SHORTEST_PAUSE - time.monotonic()))
        if self._threads >= MAX_THREADS:
            self._fail(f"{MAX_THREADS} earlier tries still hang")
            return
        ended = asyncio.Event()
        self._threads += 1
        # An executor's thread would hold up the process's exit for as long as it hangs.
        threading.Thread(target=self._run, args=(asyncio.get_running_loop(), ended), daemon=True).start()
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                await ended.wait()
        except TimeoutError:
            self._fail(f"none came within {FETCH_SECONDS} s")

    def _run(self, loop: asyncio.AbstractEventLoop, ended: asyncio.Event) -> None:
        """This alone runs in the fetch's thread."""
        result: Credential | str
        try:
            result = self.source.fetch()
        except Exception as error:  # noqa: BLE001
            # The libraries have no common type of error, and each means that no request can be signed.
            result = explain(error)
        # The loop is closed if the sidecar has shut down meanwhile.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._end_thread, result, ended)

    def _end_thread(self, result: Credential | str, ended: asyncio.Event) -> None:
        self._threads -= 1
        ended.set()
        if isinstance(result, str):
            self._fail(result)
        else:
            self._take(result)

    def _take(self, credential: Credential) -> None:
        if credential.expires_at is None:
            self._usable_until = math.inf
            self._fetch_again_in(LONGEST_PAUSE)
        else:
            life = credential.expires_at - time.time()
            if life <= 0:
                self._fail("the one that came had expired; check the clock")
                return
            self._usable_until = credential.expires_at - min(_EXPIRY_MARGIN, life / 10)
            # The second half of its life is the time in which a token service may be down unnoticed.
            self._fetch_again_in(life / 2)
        if self.problem:
            log.info("credential_recovered", cloud=self.source.cloud)
        self._credential = credential
        self.problem = ""
        self._pause_after_failure = SHORTEST_PAUSE

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            is_still_valid = self._valid() is not None
            log.warning("credential_failed", cloud=self.source.cloud, problem=problem, still_valid=is_still_valid)
        self.problem = problem
        self._fetch_again_in(self._pause_after_failure)
        self._pause_after_failure = min(2 * self._pause_after_failure, LONGEST_PAUSE)

    def _fetch_again_in(self, seconds: float) -> None:
        self._fetch_ended = time.monotonic()
        if self._timer:
            self._timer.cancel()
        if self._is_kept:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._refresh)
