"""The HTTP client, with every default that would change a request turned off."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from runbrake.config.schema import Upstream
from runbrake.core.events import OUTAGE
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call
from runbrake.relay.upstream.access import Access

CONNECT_SECONDS = 10
SILENCE_SECONDS = 15 * 60
MAX_REPLY_BYTES = 64 * 2**20
"""Of a reply that has to be read: a model's, or one MCP message."""
_IDLE_CONNECTION_SECONDS = 4  # common servers close theirs after 5, and nothing here is ever sent twice


class Unreached(Fault):
    """The request never left, so it cost nothing."""


class Refused(Exception):
    """The upstream's own error, which goes to the agent as it is."""

    def __init__(self, response: aiohttp.ClientResponse, data: bytes) -> None:
        self.response = response
        self.data = data


class _Body(aiohttp.BytesPayload):
    """Tells when it starts to leave, at less cost than aiohttp's tracing."""

    def __init__(self, data: bytes, on_sent: Callable[[], None] | None) -> None:
        aiohttp.Payload.__init__(self, data)  # its own warns of a large body
        self._size, self._on_sent = len(data), on_sent

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if self._on_sent:
            self._on_sent()
        await super().write_with_length(writer, content_length)


class Client:
    def __init__(self, upstreams: Mapping[str, Upstream]) -> None:
        self.adopt(upstreams)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            max_line_size=2**16,
            max_field_size=2**16,
        )
        # aiohttp would send a dropped GET, PUT or DELETE again, and a tool would run twice. There is no public switch.
        self._session._retry_connection = False

    def adopt(self, upstreams: Mapping[str, Upstream]) -> None:
        """Raises Fault, and then changes nothing."""
        self.access = {name: Access(name, upstream) for name, upstream in upstreams.items()}

    async def send(
        self,
        access: Access,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes,
        *,
        inflate: bool,
        on_sent: Callable[[], None] | None = None,
    ) -> aiohttp.ClientResponse:
        with _blaming(access.name):
            return await self._session.request(
                method,
                URL(url, encoded=True),
                headers=headers,
                data=_Body(body, on_sent) if body else None,
                allow_redirects=False,
                proxy=access.proxy,
                ssl=access.tls,
                auto_decompress=inflate,
            )

    async def close(self) -> None:
        await self._session.close()


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    # aiohttp's messages can quote the URL, whose query can hold a key, so they are never passed on.
    try:
        yield
    except aiohttp.ConnectionTimeoutError:
        raise Unreached(
            Cause.UPSTREAM_TIMEOUT, f"upstream {name!r} took no connection in {CONNECT_SECONDS} s"
        ) from None
    except aiohttp.ClientConnectorError as error:
        raise Unreached(Cause.UPSTREAM_FAILED, f"upstream {name!r} cannot be reached: {_why(error)}") from None
    except aiohttp.ClientHttpProxyError as error:
        raise Unreached(
            Cause.UPSTREAM_FAILED, f"the outbound proxy answered {error.status} for upstream {name!r}"
        ) from None
    except aiohttp.SocketTimeoutError:
        raise Fault(Cause.UPSTREAM_TIMEOUT, f"upstream {name!r} was silent for {SILENCE_SECONDS} s") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        problem = f"upstream {name!r} broke off its reply or sent a bad one ({type(error).__name__})"
        raise Fault(Cause.UPSTREAM_FAILED, problem) from None


def _why(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "no connection to the outbound proxy"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed, or its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name does not resolve"
    return "the connection was refused" if isinstance(error.os_error, ConnectionRefusedError) else "no connection"


async def read_some(name: str, response: aiohttp.ClientResponse) -> bytes:
    """Empty at the end of the body."""
    with _blaming(name):
        return await response.content.readany()


async def chunks(
    name: str, response: aiohttp.ClientResponse, limit: int | None = None, start: bytes = b""
) -> AsyncIterator[bytes]:
    """`start` has been read already."""
    size = 0
    with _blaming(name):
        while chunk := start or await response.content.readany():
            size, start = size + len(chunk), b""
            if limit and size > limit:
                raise Fault(Cause.UPSTREAM_FAILED, f"upstream {name!r} sent a reply of over {limit >> 20} MiB")
            yield chunk


async def read_all(name: str, response: aiohttp.ClientResponse, start: bytes = b"") -> bytes:
    return b"".join([chunk async for chunk in chunks(name, response, MAX_REPLY_BYTES, start)])


async def read_start(name: str, response: aiohttp.ClientResponse, size: int, seconds: float | None) -> bytes:
    """The body until it ends, passes `size`, or has taken `seconds`."""
    start = bytearray()
    try:
        async with asyncio.timeout(seconds):
            while len(start) <= size and (chunk := await read_some(name, response)):
                start += chunk
    except TimeoutError:
        pass
    return bytes(start)


def asks_for_a_resend(response: aiohttp.ClientResponse) -> bool:
    """A redirect that a client follows with the same request."""
    return response.status in (307, 308) or (response.status in (301, 302) and response.method == "GET")


def retry_after(response: aiohttp.ClientResponse) -> float | None:
    """The seconds that it asks for, in the header that SDKs prefer."""
    for name, per_second in (("retry-after-ms", 1000), ("Retry-After", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", given := response.headers.get(name, "")):
            return float(given) / per_second
    try:
        return max(0, parsedate_to_datetime(response.headers["Retry-After"]).timestamp() - time.time())
    except (KeyError, ValueError, OverflowError):
        return None


def excuse(response: aiohttp.ClientResponse) -> float | None:
    """The wait after which a failure is none."""
    return retry_after(response) if response.status == 429 else None


def failure(response: aiohttp.ClientResponse, call: Call) -> str:
    """Why a tool's reply is a failure, if it is. A client error says nothing of the tool's other calls."""
    if response.status >= 500 or response.status in (408, 429):
        return OUTAGE
    return call.fingerprint if response.status >= 400 else ""


def is_event_stream(response: aiohttp.ClientResponse) -> bool:
    return response.content_type == "text/event-stream"
