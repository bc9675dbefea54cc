"""The response to the agent. A stream starts with its first bytes, so until then an error can still have a status."""

import asyncio
import time
from collections.abc import Callable, Mapping

from aiohttp import web
from multidict import CIMultiDict

from runbrake.formats.documents import Json, dumps
from runbrake.relay import headers as names

KEEP_ALIVE_SECONDS = 5


class ResponseWriter:
    def __init__(self, request: web.BaseRequest, trajectory: str) -> None:
        self.trajectory = trajectory
        self.response: web.StreamResponse | None = None
        self._request = request
        self.marks: dict[str, str] = {}
        """Headers for whichever response is sent."""
        self.begun = self._is_open = False
        self.error_event: Callable[[Json], bytes] | None = None
        """Set if the response is a model's stream, read event by event, so that an error can join it."""
        self._lock = asyncio.Lock()
        self._written_at = time.monotonic()
        self._pulse: asyncio.Task[None] | None = None

    def whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.response = web.Response(status=status, headers=self._with_id(headers), body=body)

    def json(self, status: int, document: Json | list[Json], headers: Mapping[str, str] | None = None) -> None:
        self.whole(status, {"Content-Type": "application/json", **(headers or {})}, dumps(document))

    def stream(self, status: int, headers: Mapping[str, str], length: int | None = None) -> None:
        self.response = web.StreamResponse(status=status, headers=self._with_id(headers))
        self.response.content_length = length

    def add_headers(self, headers: Mapping[str, str]) -> None:
        assert self.response is not None
        self.response.headers.update(headers)

    def _with_id(self, headers: Mapping[str, str]) -> CIMultiDict[str]:
        found = CIMultiDict(headers)
        found.update(self.marks | {names.TRAJECTORY: self.trajectory})
        return found

    async def begin(self) -> None:
        assert self.response is not None
        self.begun = True
        await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        if not data:
            return
        assert self.response is not None
        if not self._is_open:
            async with self._lock:  # a keep-alive may be the first to write
                if not self.begun:
                    await self.begin()
                self._is_open = True
        self._written_at = time.monotonic()
        await self.response.write(data)

    def keep_alive(self, beat: Callable[[], bytes], needed: Callable[[], bool]) -> None:
        """From now on, fills each silence that is the proxy's own doing."""
        self._pulse = self._pulse or asyncio.create_task(self._beat(beat, needed))

    async def _beat(self, beat: Callable[[], bytes], needed: Callable[[], bool]) -> None:
        self._written_at = time.monotonic()
        while True:
            await asyncio.sleep(1)
            if needed() and time.monotonic() - self._written_at >= KEEP_ALIVE_SECONDS:
                try:
                    await self.write(beat())
                except ConnectionError:
                    return

    def stop_keep_alive(self) -> None:
        if self._pulse:
            self._pulse.cancel()

    def abort(self) -> None:
        """Most clients take a stream that just ends for a success, so a broken one must not end cleanly."""
        if transport := self._request.transport:
            transport.close()
