"""Knows which server has a key: the only one, the primary that Sentinel names, or a shard of a Cluster."""

import asyncio
import math
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import RedisCluster, Sentinel

from runbrake.store.redis.node import MAX_CONNECTIONS, Words
from runbrake.store.redis.silence import Silence

Address = tuple[str, int]
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)

LOOK_WAIT_SECONDS = 0.25
"""For how long a command that has a server to go to waits for news of a better one."""
SENTINEL_SECONDS = 0.5
"""How often Sentinel is asked while there are commands to send."""


class Topology:
    """One server. The subclasses look for theirs, one look at a time."""

    def __init__(self, address: Address | None = None) -> None:
        self._address = address
        self._is_known = address is not None
        self._looking: asyncio.Task[Exception | None] | None = None

    async def prepare(self) -> None:
        """Wait until `address_of` can be trusted."""
        if not self._is_known:
            failure = await asyncio.shield(self.look())
            if failure:
                raise failure

    def address_of(self, key: str) -> Address:
        assert self._address is not None
        return self._address

    def primaries(self) -> list[Address]:
        return [self.address_of("")]

    async def follow_redirection(self, words: Words) -> Any:
        raise exceptions.ResponseError("this server is part of a Cluster; use redis+cluster://")

    def look(self, failed: Address | None = None) -> asyncio.Task[Exception | None]:
        """Find the servers anew, in the background. The task returns why it could not."""
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look(failed))
        return self._looking

    async def _look(self, failed: Address | None) -> Exception | None:
        try:
            async with Silence() as silence:
                await self._ask_until_heard(failed, silence)
        except FAILURES as error:
            return error
        self._is_known = True
        return None

    async def _ask_until_heard(self, failed: Address | None, silence: Silence) -> None:
        while True:
            stalls = silence.stalls
            try:
                return await self._ask(failed)
            except FAILURES:
                # redis-py's own timeouts go by the clock, so a stalled event loop sets them off.
                if silence.stalls == stalls:
                    raise

    async def _ask(self, failed: Address | None) -> None:
        pass

    async def close(self) -> None:
        if self._looking:
            self._looking.cancel()
            await asyncio.wait([self._looking])


class SentinelTopology(Topology):
    def __init__(self, sentinel: Sentinel, name: str) -> None:
        super().__init__()
        self._sentinel = sentinel
        self._name = name
        self._asked_at = -math.inf
        self._is_answering = False

    async def prepare(self) -> None:
        await super().prepare()
        # After a planned failover the old primary takes writes for ten seconds more, and only Sentinel knows.
        age = asyncio.get_running_loop().time() - self._asked_at
        if age > SENTINEL_SECONDS:
            looking = self.look()
            if age > 2 * SENTINEL_SECONDS and self._is_answering:
                await asyncio.wait([looking], timeout=LOOK_WAIT_SECONDS)

    async def _ask(self, failed: Address | None) -> None:
        address = None
        try:
            address = await self._sentinel.discover_master(self._name)
            self._address = address
        finally:
            self._asked_at = asyncio.get_running_loop().time()
            self._is_answering = address is not None

    async def close(self) -> None:
        await super().close()
        for client in self._sentinel.sentinels:
            await client.aclose()


class ClusterTopology(Topology):
    def __init__(self, client: RedisCluster) -> None:
        super().__init__()
        self._client = client
        # The client's pools raise when they are full.
        self._redirections = asyncio.Semaphore(MAX_CONNECTIONS)

    def address_of(self, key: str) -> Address:
        node = self._client.get_node_from_key(key)
        assert node is not None
        return node.host, int(node.port)

    def primaries(self) -> list[Address]:
        return [(node.host, int(node.port)) for node in self._client.get_primaries()]

    async def follow_redirection(self, words: Words) -> Any:
        """Leave a slot that is on the move to redis-py, which also corrects its map of the slots."""
        async with self._redirections:
            return await self._client.execute_command(*words)

    async def _ask(self, failed: Address | None) -> None:
        if not self._is_known:
            await self._client.initialize()
            return
        name = None
        if failed:
            name = f"{failed[0]}:{failed[1]}"
        await self._client.nodes_manager.initialize(last_failed_node_name=name)

    async def close(self) -> None:
        await super().close()
        with suppress(*FAILURES):
            await self._client.aclose()
