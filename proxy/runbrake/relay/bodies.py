"""Reads the agents' request bodies, within a bound on each and a bound on all."""

import asyncio
import io
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from runbrake.core.faults import Cause, Fault
from runbrake.formats.framing.encodings import inflate

MAX_REQUESTS = 4096
MAX_BODY_BYTES = 64 * 2**20
ALL_BODIES_BYTES = 96 * 2**20
SMALL_BODY_BYTES = 32 * 2**10
"""Bodies this small pass even when all the room is taken, so that a few large requests do not shut out the rest."""
UPLOAD_SECONDS = 120


@dataclass
class Bodies:
    held: int = 0
    """The bytes that all open requests hold."""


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
        plain = inflate(body, self._request.headers.get("Content-Encoding", ""), MAX_BODY_BYTES)
        self._hold(len(plain))
        return plain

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
            problem = f"open requests hold the {ALL_BODIES_BYTES >> 20} MiB that runbrake has for bodies; try again"
            raise Fault(Cause.OVERLOADED, problem)
        self._bodies.held += more
        self.held = size
