"""Endurance. `SOAK=full` runs each at its full size."""

import asyncio
import os
import resource
from pathlib import Path

import pytest

from tests.support.proxy import eventually


def sized(short, full):
    return full if os.environ.get("SOAK") == "full" else short


def sockets(proxy):
    def target(link):
        try:
            return os.readlink(link)
        except OSError:
            return ""

    return sum(target(link).startswith("socket:") for link in Path(f"/proc/{proxy.process.pid}/fd").iterdir())


async def at_rest(proxy, names, sockets_before):
    """Nothing is held or open, and nothing has gone wrong inside."""
    for name in names:
        assert (await proxy.settled(name))["held"] == "0"
    await eventually(lambda: sockets(proxy) <= sockets_before, 60)
    assert [line for line in proxy.lines if "internal_error" in line] == []


async def each(work, items, at_once):
    items = iter(items)

    async def worker():
        for item in items:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(at_once)))


@pytest.fixture(autouse=True)
def many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
