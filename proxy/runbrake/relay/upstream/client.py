"""The HTTP client for upstreams, with every default that would change a request turned off."""

import asyncio
import io
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Self, cast

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from runbrake.config.schema import Upstream
from runbrake.core.faults import Cause, Fault
from runbrake.relay.headers import keep_bytes_on_the_wire
from runbrake.relay.upstream.access import Access
from runbrake.relay.upstream.auth.keeper import Keeper
from runbrake.relay.upstream.auth.sources import Source, source_for
from runbrake.relay.upstream.connections import Connector, NeverReceived, ResetAtOnce
from runbrake.relay.upstream.room import Share

CONNECT_SECONDS = 10
SILENCE_SECONDS = 15 * 60
MAX_REPLY_BYTES = 64 * 2**20
"""The bound on a response that has to be read, such as a model's."""
SLICE_BYTES = 2**20
"""A large body is written in such pieces, since aiohttp and TLS each copy what they are given."""
MAX_TRIES = 3
"""A request is sent again only if a kept connection turns out to be dead. The next one may be so too."""
_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError)
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]*)?")


class Unreached(Fault):
    """The request never left, so it cost nothing."""


class UpstreamResponse:
    """A response whose body has yet to be read. Each read may raise a Fault that names the upstream."""

    def __init__(self, upstream: str, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self._upstream = upstream
        self._response = response
        self._bytes_read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the connection back or, if the body has not ended, drop it."""
        self._response.release()

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def content_length(self) -> int | None:
        return self._response.content_length

    @property
    def content_type(self) -> str:
        return self._response.content_type

    @property
    def is_event_stream(self) -> bool:
        return self._response.content_type == "text/event-stream"

    @property
    def is_read(self) -> bool:
        return self._response.content.at_eof()

    @property
    def asks_for_a_resend(self) -> bool:
        """Whether it is a redirect that a client follows with the same request."""
        return self.status in (307, 308) or (self.status in (301, 302) and self._response.method == "GET")

    @property
    def retry_after(self) -> float | None:
        """The seconds that a failure asks the client to wait, by the header that SDKs prefer."""
        if self.ok:
            return None
        for name, per_second in (("retry-after-ms", 1000), ("Retry-After", 1)):
            value = self.headers.get(name, "")
            if _SECONDS.fullmatch(value):
                return float(value) / per_second
        try:
            return max(0, parsedate_to_datetime(self.headers["Retry-After"]).timestamp() - time.time())
        except (KeyError, ValueError, OverflowError):
            return None

    @property
    def rate_limit_wait(self) -> float | None:
        """The wait that a 429 asks for. Once that is over, the 429 does not count as a failure."""
        return self.retry_after if self.status == 429 else None

    async def read_chunk(self, limit: int | None = None) -> bytes:
        """Return the next bytes, or none at the end. `limit` bounds the whole body."""
        try:
            chunk = await self._response.content.readany()
        except _ERRORS as error:
            raise _fault(self._upstream, error) from None
        self._bytes_read += len(chunk)
        if limit and self._bytes_read > limit:
            raise Fault(Cause.UPSTREAM_FAILED, f"upstream {self._upstream!r} sent a reply of over {limit >> 20} MiB")
        return chunk

    async def read_all(self, start: bytes = b"", share: Share | None = None) -> bytes:
        """Return the whole body, of which `start` has been read. With a `share`, a large one may wait for room."""
        # This buffer grows in place, and hands its bytes over without a copy.
        body = io.BytesIO()
        body.write(start)
        while chunk := await self.read_chunk(MAX_REPLY_BYTES):
            body.write(chunk)
            if share:
                await share.hold(body.tell())
        return body.getvalue()

    async def read_start(self, size: int, seconds: float | None) -> bytes:
        """Read the body until it ends, passes `size`, or has taken `seconds`."""
        start = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(start) <= size and not self.is_read:
                    start += await self.read_chunk()
        return bytes(start)


class _Body(aiohttp.Payload):
    """A request body that tells when it starts to leave, at less cost than aiohttp's tracing."""

    def __init__(self, data: bytes, on_sent: Callable[[], object] | None) -> None:
        super().__init__(data)
        self._data = data
        self._on_sent = on_sent
        self.has_left = False

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def autoclose(self) -> bool:
        return True

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._data.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        transport = cast(StreamWriter, writer).transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        self.has_left = True
        if self._on_sent:
            self._on_sent()
            # The connection may keep this body for a while, and must not keep the whole request with it.
            self._on_sent = None
        data = self._data
        for start in range(0, len(data), SLICE_BYTES):
            await writer.write(data[start : start + SLICE_BYTES])

    def discard(self) -> None:
        """Let go of the request. aiohttp's errors keep this object until the garbage collector runs."""
        self._data = b""
        self._on_sent = None


class _Dropped(aiohttp.ClientError):
    """A lost connection, under a type that aiohttp does not retry."""


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a GET, a PUT or a DELETE again if its connection drops, and a tool would then run twice."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Dropped(type(error).__name__) from None


class Client:
    def __init__(self, upstreams: Mapping[str, Upstream]) -> None:
        self._keepers: dict[Source, Keeper] = {}
        self.adopt(upstreams)
        keep_bytes_on_the_wire()
        self._session = aiohttp.ClientSession(
            connector=Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
            max_line_size=2**16,
            max_field_size=2**16,
        )

    def adopt(self, upstreams: Mapping[str, Upstream]) -> None:
        """Use these upstreams from now on. If one lacks a key, a CA or an extra, raise a Fault and change nothing."""
        access = {}
        keepers: dict[Source, Keeper] = {}
        for name, upstream in upstreams.items():
            source = source_for(upstream)
            keeper = None
            if source:
                # A credential outlives a reload, which may come while the token service is down.
                keeper = keepers.setdefault(source, self._keepers.get(source) or Keeper(source))
            access[name] = Access(name, upstream, keeper)
        self.access = access
        self._keep_only(keepers)

    def _keep_only(self, keepers: dict[Source, Keeper]) -> None:
        for source in self._keepers.keys() - keepers.keys():
            self._keepers[source].stop()
        for keeper in keepers.values():
            keeper.start()
        self._keepers = keepers

    async def send(
        self,
        access: Access,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes,
        *,
        inflate: bool,
        on_sent: Callable[[], object] | None = None,
    ) -> UpstreamResponse:
        """`on_sent` is for a model call, and is told each time that it starts to leave."""
        tries_left = MAX_TRIES
        while True:
            tries_left -= 1
            data = _Body(body, on_sent) if body else None
            try:
                response = await self._session.request(
                    method,
                    URL(url, encoded=True),
                    headers=headers,
                    data=data,
                    allow_redirects=False,
                    proxy=access.proxy,
                    ssl=access.tls,
                    auto_decompress=inflate,
                    middlewares=() if method == "POST" else (_send_once,),
                )
                break
            except _ERRORS as error:
                if data:
                    data.discard()
                if not _was_never_read(error, data):
                    raise _fault(access.name, error, is_a_model_call=on_sent is not None) from None
                if not tries_left:
                    problem = f"upstream {access.name!r} closed {MAX_TRIES} connections without reading the request"
                    raise Unreached(Cause.UPSTREAM_FAILED, problem) from None
        if access.keeper and response.status in (401, 403):
            access.keeper.note_rejection()
        return UpstreamResponse(access.name, response)

    async def close(self) -> None:
        self._keep_only({})
        await self._session.close()


def _was_never_read(error: Exception, body: _Body | None) -> bool:
    if isinstance(error, NeverReceived):
        return True
    is_a_drop = isinstance(error, ResetAtOnce | aiohttp.ServerDisconnectedError | aiohttp.ClientOSError)
    return bool(body and not body.has_left and is_a_drop and not isinstance(error, aiohttp.ClientConnectorError))


def _fault(name: str, error: Exception, is_a_model_call: bool = False) -> Fault:
    """aiohttp's messages can quote the URL, whose query can hold a key, so they are never passed on."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            return Unreached(Cause.UPSTREAM_TIMEOUT, f"upstream {name!r} took no connection in {CONNECT_SECONDS} s")
        case aiohttp.ClientConnectorError():
            return Unreached(Cause.UPSTREAM_FAILED, f"upstream {name!r} cannot be reached: {why_unreached(error)}")
        case aiohttp.ClientHttpProxyError():
            return Unreached(Cause.UPSTREAM_FAILED, f"the outbound proxy answered {error.status} for upstream {name!r}")
        case ResetAtOnce() if is_a_model_call:
            # That it was most likely never read is enough not to charge it, but not to send it a second time.
            return Unreached(Cause.UPSTREAM_FAILED, f"upstream {name!r} reset a kept connection at once; try again")
        case aiohttp.SocketTimeoutError():
            return Fault(Cause.UPSTREAM_TIMEOUT, f"upstream {name!r} was silent for {SILENCE_SECONDS} s")
    kind = str(error) if isinstance(error, _Dropped) else type(error).__name__
    return Fault(Cause.UPSTREAM_FAILED, f"upstream {name!r} broke off its reply or sent a bad one ({kind})")


def why_unreached(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "no connection to the outbound proxy"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed, or its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name does not resolve"
    if isinstance(error.os_error, ConnectionRefusedError):
        return "the connection was refused"
    return "no connection"
