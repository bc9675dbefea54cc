"""Checks a primary's certificate against a given name, since Sentinel tells only of its IP address."""

from collections.abc import Mapping
from typing import Any

from redis.asyncio.sentinel import SentinelManagedSSLConnection


class NamedPrimaryConnection(SentinelManagedSSLConnection):
    def __init__(self, *, server_name: str, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._server_name = server_name

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._server_name}
