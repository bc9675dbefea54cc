"""redis-py's connections, made to tell whether bytes still move on them. A large answer can take many seconds."""

from collections.abc import Mapping
from typing import Any

from redis.asyncio import Connection, SSLConnection


class Wire(Connection):
    used_at = 0.0
    """When it last carried a batch, by the event loop's clock."""
    _arrivals = 0

    def progress(self) -> tuple[int, int]:
        """Return a value that changes when the socket connects, receives or sends."""
        unsent = 0
        if self._writer and not self._writer.is_closing():
            unsent = self._writer.transport.get_write_buffer_size()
        return self._arrivals, unsent

    async def _connect(self) -> None:
        await super()._connect()  # type: ignore[no-untyped-call]
        assert self._reader is not None
        self._arrivals += 1
        feed = self._reader.feed_data

        def count_and_feed(data: bytes) -> None:
            self._arrivals += 1
            feed(data)

        self._reader.feed_data = count_and_feed  # type: ignore[method-assign,assignment]


class TlsWire(Wire, SSLConnection):
    def __init__(self, *, server_name: str | None = None, **options: Any) -> None:
        """The certificate is checked against `server_name` if there is one. Sentinel tells only of an address."""
        super().__init__(**options)
        self._server_name = server_name

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._server_name}
