"""What each cloud's module returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from multidict import CIMultiDict

CALL_SECONDS = 4
"""How long a cloud's library waits for each answer of a token service."""


class Outgoing(NamedTuple):
    """A request exactly as it will be sent."""

    method: str
    url: str
    headers: CIMultiDict[str]
    body: bytes


class NoIdentity(Exception):
    """The library's default chain has found nothing to log in with."""


class Credential(ABC):
    def __init__(self, expires_at: float | None) -> None:
        self.expires_at = expires_at
        """A Unix time, or None for keys that state no expiry."""

    @abstractmethod
    async def sign(self, request: Outgoing) -> list[str]:
        """Add the credential to the request's headers. Return the secrets that an upstream could then quote."""


class BearerToken(Credential):
    def __init__(self, token: str, expires_at: float | None, defaults: Mapping[str, str] | None = None) -> None:
        """`defaults` are headers that go with the token, unless the config sets them."""
        super().__init__(expires_at)
        self._token = token
        self._defaults = defaults or {}

    async def sign(self, request: Outgoing) -> list[str]:
        request.headers["Authorization"] = f"Bearer {self._token}"
        for name, value in self._defaults.items():
            request.headers.setdefault(name, value)
        return [self._token]
