"""Redis is frozen, killed, restarted and failed over under load. Nothing hangs, and nothing is charged twice."""

import asyncio
import time
from collections import Counter
from decimal import Decimal

import pytest
import redis

from tests.support.provider import Turn
from tests.support.proxy import eventually
from tests.support.redis_servers import DURABLE, until

pytestmark = pytest.mark.slow
WORKERS, TRAJECTORIES = 12, 24
SECTIONS = {"budgets": {"all": {"cost": 10_000, "per": "month"}}, "trajectories": {"lease": "5s"}}
CALL = Decimal("0.0045")
MOST_A_CALL = Decimal("0.0046")


class Load:
    def __init__(self, replicas):
        self.replicas = replicas
        self.statuses = Counter()
        self.served = set()
        self.slowest = Counter()
        self.running = True
        self.workers = asyncio.gather(*map(self._work, range(WORKERS)))

    async def _work(self, worker):
        for turn in range(5000):
            trajectory, began = f"run-{(worker + turn * 5) % TRAJECTORIES}", time.monotonic()
            async with asyncio.timeout(30):
                reply = await self.replicas[worker % 2].ask("chat", trajectory, max_tokens=300)
            self.statuses[reply.status] += 1
            self.slowest[reply.status] = max(self.slowest[reply.status], round(time.monotonic() - began, 2))
            self.served |= {trajectory} if reply.ok else set()
            if not self.running:
                return
            await asyncio.sleep(0.05)

    async def flows(self):
        self.served = set()
        await eventually(lambda: len(self.served) == TRAJECTORIES or self.workers.done(), 90)


async def frozen(servers):
    servers[0].freeze()
    await asyncio.sleep(7)  # past the lease
    servers[0].thaw()


async def restarted(servers):
    servers[0].kill()
    await asyncio.sleep(3)
    await asyncio.to_thread(servers[0].start)


async def killed(servers):
    servers[0].kill()


async def left_frozen(servers):
    servers[0].freeze()


@pytest.mark.parametrize(
    ("kind", "harm"),
    [
        ("standalone", frozen),
        ("standalone", restarted),
        ("sentinel", killed),
        ("sentinel", left_frozen),
        ("cluster", killed),
        ("cluster", left_frozen),
    ],
)
async def test_under_load(start, servers, provider, kind, harm):
    arguments = {"standalone": DURABLE, "sentinel": (), "cluster": (True,)}[kind]
    url, nodes = getattr(servers, kind)(*arguments)

    async def script(asked):
        await asyncio.sleep(0.02)
        return Turn("Done.", usage={"prompt_tokens": 0, "completion_tokens": 300})

    provider.script = script
    replicas = [await start.process("limits: {cost: 1000}", ["--store", url], **SECTIONS) for _ in range(2)]
    load = Load(replicas)
    await load.flows()
    await harm(nodes)
    await load.flows()
    load.running = False
    await load.workers

    async def books():
        if any([await each.metric("runbrake_store_backlog") for each in replicas]):
            return None
        runs = [await replicas[0].trajectory(f"run-{n}") for n in range(TRAJECTORIES)]
        [budget] = (await replicas[1].api("budgets"))["budgets"]
        return {run["held"] for run in (*runs, budget)} == {"0"} and (runs, budget)

    runs, budget = await eventually(books, 60)
    ledger = [(await each.api("spend"))["total"] for each in replicas][-1]
    paid = len(provider.asked)
    charged = [sum(Decimal(run["cost"]) for run in runs), Decimal(budget["used"]), Decimal(ledger["cost"])]
    print(f"{kind} {harm.__name__}: {dict(load.statuses)}, slowest {dict(load.slowest)}, bill {paid * CALL}, {charged}")

    assert set(load.statuses) <= {200, 503}
    assert load.statuses[200] == paid
    if kind == "standalone":
        assert charged == [paid * CALL] * 3
    else:  # a failover may lose the last writes, and a hold whose settlement was lost is charged in full
        assert all((paid - WORKERS) * CALL <= amount <= paid * MOST_A_CALL for amount in charged)
        assert ledger["calls"] <= paid


async def test_a_planned_sentinel_failover_is_followed_before_the_old_primary_knows(start, servers):
    url, [old, new] = servers.sentinel()
    proxy = await start(flags={"store": url})
    await proxy.ask()

    with redis.Redis.from_url(url.replace("+sentinel", "").removesuffix("/main"), protocol=2) as sentinel:
        sentinel.execute_command("SENTINEL", "FAILOVER", "main")
    began = time.monotonic()
    await asyncio.to_thread(until, lambda: new.client.role()[0] == "master")  # a promotion drops every connection

    async def writes_to_the_new_one():
        await proxy.ask("chat", probe := f"probe-{time.monotonic()}")
        return until(lambda: [new.client.keys(f"*{probe}")])[0]

    await eventually(writes_to_the_new_one)
    print(f"followed after {time.monotonic() - began:.1f} s")
    assert old.client.role()[0] == "master"
