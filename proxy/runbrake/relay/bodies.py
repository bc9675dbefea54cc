"""Reads the agents' request bodies, within a bound on each and a bound on all, and keeps large ones off the loop."""

import asyncio
import io
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
from aiohttp import web

from runbrake.core.faults import Cause, Fault
from runbrake.formats.framing.encodings import inflate
from runbrake.relay.upstream.room import Room

T = TypeVar("T")

MAX_REQUESTS = 4096
MAX_BODY_BYTES = 64 * 2**20
ALL_BODIES_BYTES = 96 * 2**20
SMALL_BODY_BYTES = 32 * 2**10
"""Bodies this small pass even when all the room is taken, so that a few large requests do not shut out the rest."""
UPLOAD_SECONDS = 120
QUICK_BYTES = 256 * 2**10
"""So much is parsed within some tens of milliseconds, whatever its shape."""
_LONGEST_REST_SECONDS = 0.05


@dataclass
class Bodies:
    held: int = 0
    """The bytes that all open requests hold."""
    replies: Room = field(default_factory=Room)
    _worker: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "bodies"))
    """There is one thread, so that the parsed forms of several large bodies are never in memory together."""
    _rests_until: float = 0

    async def work_on(self, size: int, work: Callable[[], T]) -> T:
        """Do work whose time grows with a size. For a large one, other requests go on meanwhile."""
        if size <= QUICK_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._work_after_a_rest, work)

    def _work_after_a_rest(self, work: Callable[[], T]) -> T:
        """A parser keeps the interpreter's lock. Without rests, each small request would wait at its every turn."""
        time.sleep(max(0, self._rests_until - time.monotonic()))
        began = time.monotonic()
        try:
            return work()
        finally:
            ended = time.monotonic()
            self._rests_until = ended + min((ended - began) / 2, _LONGEST_REST_SECONDS)


class Upload:
    """One request's body, and its share of the room. Whatever happens, `release` must follow."""

    def __init__(self, bodies: Bodies, request: web.BaseRequest) -> None:
        self._bodies, self._request = bodies, request
        self.held = 0

    async def read(self) -> bytes:
        request = self._request
        self._hold(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        # This buffer grows in place, and hands its bytes over without a copy.
        body = io.BytesIO()
        # A body that has arrived already needs no timer.
        seconds = None if request.content.is_eof() else UPLOAD_SECONDS
        try:
            async with asyncio.timeout(seconds):
                while chunk := await request.content.readany():
                    body.write(chunk)
                    self._hold(body.tell())
        except (TimeoutError, aiohttp.http.HttpProcessingError, web.RequestPayloadError):
            raise Fault(Cause.BAD_REQUEST, f"the body did not arrive whole within {UPLOAD_SECONDS} s") from None
        return body.getvalue()

    def inflate(self, body: bytes) -> bytes:
        encoding = self._request.headers.get("Content-Encoding", "")
        if not encoding:
            return body
        # What could not be held is not made.
        room = max(ALL_BODIES_BYTES - self._bodies.held + self.held, SMALL_BODY_BYTES)
        try:
            plain = inflate(body, encoding, min(room, MAX_BODY_BYTES))
        except Fault as fault:
            if fault.cause is Cause.TOO_LARGE and room < MAX_BODY_BYTES:
                raise _no_room() from None
            raise
        self._hold(len(plain))
        return plain

    def also_hold(self, *texts: str) -> None:
        """Count texts that were made from a large body, and that last as long as it does."""
        if self.held <= QUICK_BYTES:
            return
        more = sum(map(sys.getsizeof, texts))
        if self._bodies.held + more > ALL_BODIES_BYTES and not self._is_alone:
            raise _no_room()
        self._bodies.held += more
        self.held += more

    @property
    def _is_alone(self) -> bool:
        """Whether the others hold so little that it would not help to try again."""
        return self._bodies.held - self.held <= ALL_BODIES_BYTES - MAX_BODY_BYTES

    def release(self) -> None:
        self._bodies.held -= self.held
        self.held = 0

    def _hold(self, size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise Fault(Cause.TOO_LARGE, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")
        more = size - self.held
        if more <= 0:
            return
        if self._bodies.held + more > ALL_BODIES_BYTES and size > SMALL_BODY_BYTES:
            raise _no_room()
        self._bodies.held += more
        self.held = size


def _no_room() -> Fault:
    problem = f"open requests hold the {ALL_BODIES_BYTES >> 20} MiB that runbrake has for bodies; try again"
    return Fault(Cause.OVERLOADED, problem)
