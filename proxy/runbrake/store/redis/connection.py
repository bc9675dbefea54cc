"""Sends commands and scripts to Redis, and turns its failures into errors that hold no secret."""

import asyncio
import hashlib
import math
import ssl
from collections.abc import Sequence
from functools import cache
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster

from runbrake.store.base import StoreError

MAX_CONNECTIONS = 32


@cache
def _sha(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


class Connection:
    def __init__(self, client: Redis | RedisCluster) -> None:
        self._client = client
        self.queue_moved_at = -math.inf
        # A full pool raises, so without this queue a burst would look like an outage.
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def command(self, *words: str | bytes | float, **options: Any) -> Any:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        try:
            async with self._connections:
                answer = await self._client.execute_command(*words, **options)
                if self._connections.locked():
                    self.queue_moved_at = asyncio.get_running_loop().time()
                return answer
        except exceptions.NoScriptError:
            raise
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            raise StoreError(_explain(error)) from None
        finally:
            # redis-py uses `wait_for`, which can swallow a cancellation on Python 3.11.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

    async def script(self, script: str, keys: Sequence[str], *arguments: str | bytes | float) -> Any:
        """Run Lua, which names all its keys. They must share a hash slot."""
        try:
            return await self.command("EVALSHA", _sha(script), len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            return await self.command("EVAL", script, len(keys), *keys, *arguments)


def _explain(error: BaseException) -> str:
    """Describe an error. Only the server's own words are quoted, since redis-py's can print a client's settings."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, exceptions.AuthenticationError):
            return "Redis did not accept the user or the password"
        if isinstance(cause, ssl.SSLError):
            return "the TLS handshake with Redis failed, or its certificate is not trusted"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, exceptions.ResponseError):
        return f"Redis answered: {str(error)[:200]}"
    return f"Redis cannot be reached ({type(error).__name__})"
