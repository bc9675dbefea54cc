"""Tells a kept connection that its server had given up from one that broke while the server worked on a request.

A server may close an idle connection just as a request sets out on it. Nothing has then run, and nothing is billed.
"""

import asyncio
import struct
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

IDLE_SECONDS = 4
"""Common servers close a connection after 5 idle seconds."""
RESET_SECONDS = 1
"""A reset that comes this soon is taken for the answer to the request's first packet."""
_FAREWELL_BYTES = 100
"""TLS may have answered the end of the connection with an alert, which is shorter than this."""


class NeverReceived(aiohttp.ClientError):
    """The server closed the connection before all of the request had come."""


class ResetAtOnce(aiohttp.ClientError):
    """The server has most likely not read the request. Only one that aborts connections on purpose may have."""


class _KeptConnection(ResponseHandler):
    _requests = 0
    _asked_at = 0.0
    _diagnosis: aiohttp.ClientError | None = None

    def set_response_params(self, **parameters: Any) -> None:
        """aiohttp calls this just before each request."""
        self._requests += 1
        self._asked_at = time.monotonic()
        super().set_response_params(**parameters)

    def eof_received(self) -> None:
        # A server's last packet acknowledges all that it has received.
        if self._requests > 1 and self.transport and _unacknowledged_bytes(self.transport) > _FAREWELL_BYTES:
            self._diagnosis = NeverReceived()
        super().eof_received()

    def connection_lost(self, exc: BaseException | None) -> None:
        is_prompt = time.monotonic() - self._asked_at < RESET_SECONDS
        if self._requests > 1 and is_prompt and isinstance(exc, ConnectionError):
            self._diagnosis = self._diagnosis or ResetAtOnce()
        super().connection_lost(exc)

    def set_exception(self, exc: BaseException, *cause: Any, **named_cause: Any) -> None:
        """This reaches only a request whose response has not begun."""
        super().set_exception(self._diagnosis or exc, *cause, **named_cause)


def _unacknowledged_bytes(transport: asyncio.BaseTransport) -> int:
    """Return 0 where the system does not tell."""
    if sys.platform == "linux":
        import fcntl
        import termios

        with suppress(OSError, ValueError, AttributeError):
            answer = fcntl.ioctl(transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
            return int(struct.unpack("i", answer)[0])
    return 0


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        # aiohttp has no public way to see how a connection ended.
        self._factory = partial(_KeptConnection, loop=asyncio.get_running_loop())  # type: ignore[assignment]
