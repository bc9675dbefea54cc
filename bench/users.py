"""Measures a sidecar whose store has a counter and a ledger row for each of very many end users.

    python -m bench.users sqlite|redis

A new store is filled directly. The sidecar is a real process, which then serves further users.
"""

import asyncio
import sys
import tempfile
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import aiohttp
import yaml
from aiohttp.test_utils import TestServer

from runbrake.core.accounting.budgets import Slot
from runbrake.core.accounting.ledger import Account, Spend, day_of
from runbrake.core.accounting.periods import period_end
from runbrake.store.books import Entry
from runbrake.store.quotas import QuotaEntry
from runbrake.store.urls import open_store
from tests.support.provider import PRICES, Provider
from tests.support.proxy import ProxyProcess
from tests.support.redis_servers import Servers

BUDGETS = {"each": {"cost": 2, "per": "month", "by": ["user"], "warn_at": 0.00001}, "all": {"cost": 999, "per": "day"}}
USERS, BATCH = 1_000_000, 500
ROUNDS, USERS_A_ROUND, CLIENTS = 4, 5000, 8


async def fill(url, tenant, users):
    store = await open_store(url, tenant)
    now = time.time()
    day, ends, account = day_of(now), period_end("month", now), Account("p", {}, "test-model")
    for first in range(0, users, BATCH):
        entries = []
        for number in range(first, first + BATCH):
            slot = Slot(ends, "each", "month", {"user": f"user-{number}"})
            spend = Spend(1000 + number * 7919 % 100_000, 0, 1, 10, 10)
            key = account.key_for(slot.by["user"])
            entries.append(QuotaEntry(str(number), "", spend.cost, [slot], day, key, spend))
        total = Spend(*map(sum, zip(*(entry.spend for entry in entries), strict=True)))
        await store.books.post(str(first), [Entry("all", day, account.key, total, [], "")], now + 1, 86400)
        await store.quotas.post(str(first), entries, now, now + 1, 86400)
    for _ in range(users // 2000):
        await store.prune(time.time())
    began = time.perf_counter()
    await store.prune(time.time())
    await store.quotas.holds_to_check(now, now, 500)
    print(f"a sweep's part for budgets: {(time.perf_counter() - began) * 1000:.1f} ms")
    await store.close()


def memory(proxy):
    lines = Path(f"/proc/{proxy.process.pid}/status").read_text().splitlines()
    return next(f"{int(line.split()[1]) // 1024} MiB" for line in lines if line.startswith("VmHWM"))


async def timed(name, request, times):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        await request()
        seconds.append(time.perf_counter() - began)
    print(f"{name}: {median(seconds) * 1000:.0f} ms", flush=True)


async def serve_new_users(proxy, round):
    async def client(first):
        for number in range(first, USERS_A_ROUND, CLIENTS):
            name = f"new-{round}-{number}"
            assert (await proxy.ask("chat", name, user=name, max_tokens=100)).status == 200

    await asyncio.gather(*map(client, range(CLIENTS)))


async def main(url, users):
    tenant = uuid.uuid4().hex
    await fill(url, tenant, users)
    async with AsyncExitStack() as stack:
        provider = Provider()
        server = await stack.enter_async_context(TestServer(provider.application()))
        config = {"prices": PRICES, "budgets": BUDGETS, "ledger": {"users": True}, "policies": [{"name": "p"}]}
        config["upstreams"] = {"openai": {"kind": "openai", "url": str(server.make_url(""))}}
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.yaml"
        path.write_text(yaml.safe_dump(config))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        proxy = ProxyProcess(["--config", str(path), "--store", url, "--tenant", tenant], {}, http, stack)
        stack.push_async_callback(proxy.kill)
        await proxy.start()

        await timed("/metrics", proxy.metrics, 9)
        await timed("/api/budgets", lambda: proxy.api("budgets"), 9)
        await timed("/api/spend?by=model", lambda: proxy.api("spend?by=model"), 9)
        assert "all" in {row["name"] for row in (await proxy.api("budgets"))["budgets"]}
        for round in range(ROUNDS):
            await serve_new_users(proxy, round)
            print(f"peak memory after {(round + 1) * USERS_A_ROUND:,} new users: {memory(proxy)}", flush=True)
        await timed("/api/spend?by=user", lambda: proxy.api("spend?by=user"), 1)
        print(f"peak memory after that: {memory(proxy)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        if sys.argv[1:] == ["redis"]:
            url, [server] = servers.standalone('save ""')
            asyncio.run(main(url, USERS))
            print("the store:", server.client.info("memory")["used_memory_human"], server.client.info("keyspace"))
        else:
            asyncio.run(main(f"sqlite://{folder}/store.db", USERS))
            print(f"the store: {Path(folder, 'store.db').stat().st_size // 2**20} MiB")
