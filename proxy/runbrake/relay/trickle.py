"""Keeps a client waiting for a whole reply, if its upstream does that by sending blank lines before the JSON."""

import time

from runbrake.engine.inputs import ResponseStarted
from runbrake.relay.response_writer import ResponseWriter
from runbrake.relay.upstream.client import MAX_REPLY_BYTES, UpstreamResponse
from runbrake.relay.upstream.room import Share


class Trickle:
    """The first blank line gives the agent a good status, so none is sent until the silence has been long."""

    def __init__(self, writer: ResponseWriter) -> None:
        self._writer = writer
        self._asked_at = time.monotonic()
        self._is_flowing = False

    async def read_all(self, response: UpstreamResponse, head: ResponseStarted, share: Share) -> bytes:
        start = await response.read_chunk(MAX_REPLY_BYTES)
        if not start.isspace():
            return await response.read_all(start, share)
        if not self._writer.begun:
            self._writer.stream(head.status, head.headers)
        self._writer.keep_alive(self._beat, silent_since=self._asked_at)
        self._is_flowing = True
        try:
            return await response.read_all(start, share)
        finally:
            self._is_flowing = False

    def _beat(self) -> bytes:
        return b"\n" if self._is_flowing or self._writer.begun else b""
