"""Where a tenant's keys are in Redis.

Logs are spread over 64 hash slots a tenant, each with its own index of what is due, so an append is one script. A
tenant's budgets and ledger share one slot, so a hold is taken from all its budgets at once.
"""

import math
import zlib

SHARDS = 64
PREFIX = "runbrake:1"
"""The number is the version of the keys' layout. Each record has a format of its own, which may be higher."""


def milliseconds(at: float) -> str:
    return str(math.ceil(at * 1000))


def shard_of(trajectory: str) -> int:
    return zlib.crc32(trajectory.encode()) % SHARDS


class Keys:
    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self.books = f"{PREFIX}:{{{tenant}}}"
        """The prefix of the keys on the tenant's one slot."""

    def shard(self, number: int) -> str:
        """Return the prefix of a shard's keys."""
        # Only the first braces of a key choose its slot, so those in an id do no harm.
        return f"{PREFIX}:{{{self._tenant}:{number}}}"

    def due(self, shard: int) -> str:
        return f"{self.shard(shard)}:due"

    def agenda(self, prefix: str) -> str:
        """Return the key of the agenda, given `books`. On a shard's slot that key holds only a mark."""
        return f"{prefix}:agenda"

    def fact(self, name: str) -> str:
        return f"{self.books}:quota:fact:{name}"
