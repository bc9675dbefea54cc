"""Bursts of new runs on a sound Redis, near and far. A busy sidecar never says that its store has failed."""

import asyncio
import json
import random
import time
from collections import Counter
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tests.soak.conftest import sized
from tests.support.link import link
from tests.support.provider import Turn
from tests.support.proxy import PATHS, eventually, request_body

pytestmark = pytest.mark.soak
BUDGETS = {"all": {"cost": 1_000_000, "per": "month"}}
CASES = [(0, True, True), (0, False, False), (0.1, True, False), (0.1, False, True)]
"""Redis's distance, whether runs have ids, and whether there is a budget. Any two of these meet in every way."""


def prose(seed, size):
    """Return words that no other run has, so that nothing relates two runs."""
    chance = random.Random(seed)
    return " ".join(f"w{chance.getrandbits(32):08x}" for _ in range(size // 10))


async def burst(proxy, prompts, ids):
    """Open a connection for each prompt, and only then send them all. Return the count of each kind of answer."""
    address = urlsplit(proxy.url)
    requests = []
    for number, prompt in enumerate(prompts):
        body = json.dumps(request_body("chat", prompt) | {"max_tokens": 100})
        head = f"POST {PATHS['chat']} HTTP/1.1\r\nHost: sidecar\r\nConnection: close\r\nContent-Length: {len(body)}\r\n"
        if ids:
            head += f"X-Trajectory-Id: run-{number}\r\n"
        requests.append(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
    connections = [await asyncio.open_connection(address.hostname, address.port) for _ in requests]

    async def ask(request, reader, writer):
        writer.write(request)
        answer = await reader.read()
        writer.close()
        if answer.startswith(b"HTTP/1.1 200"):
            return "served"
        return next((code for code in ("store_failed", "overloaded") if code.encode() in answer), answer[:400])

    asking = (ask(request, *connection) for request, connection in zip(requests, connections, strict=True))
    return Counter(await asyncio.gather(*asking))


async def assert_carried(start, servers, provider, prompts, round_trip, ids, budget):
    url, [redis] = servers.standalone()
    provider.script = lambda asked: Turn("Done.")
    with link(url, round_trip) as far_url:
        sections = {"budgets": BUDGETS} if budget else {}
        proxy = await start.process("limits: {steps: 5}", ["--store", far_url], **sections)
        began = time.monotonic()
        answers = await burst(proxy, prompts, ids)
        connections = redis.client.info("stats")["total_connections_received"] - 1
        print(f"{dict(answers)} in {time.monotonic() - began:.1f} s, over {connections} connections to Redis")

        assert set(answers) <= {"served", "overloaded"}
        assert answers["served"] == len(provider.asked) >= len(prompts) / 2
        assert (proxy.logged("store_failed"), await proxy.metric("runbrake_store_errors_total")) == ([], 0)

        async def is_posted():
            return Decimal((await proxy.api("spend"))["total"]["cost"]) == provider.bill

        served_at = time.monotonic()
        await eventually(is_posted, 60)
        print(f"all was in the ledger {time.monotonic() - served_at:.1f} s later")


@pytest.mark.parametrize(("round_trip", "ids", "budget"), sized([(0.1, False, True)], CASES))
async def test_a_burst_of_new_runs(start, servers, provider, round_trip, ids, budget):
    prompts = [prose(seed, 300) for seed in range(sized(600, 2000))]

    await assert_carried(start, servers, provider, prompts, round_trip, ids, budget)


@pytest.mark.parametrize(("round_trip", "ids"), sized([(0, False)], [(0, False), (0, True), (0.1, False)]))
async def test_a_burst_of_large_requests(start, servers, provider, round_trip, ids):
    prompts = [prose(seed, 470_000) for seed in range(sized(15, 100))]

    await assert_carried(start, servers, provider, prompts, round_trip, ids, budget=True)


async def test_a_redis_that_has_stopped_still_gives_a_quick_503(start, servers):
    url, [redis] = servers.standalone()
    proxy = await start.process("", ["--store", url], budgets=BUDGETS)
    await proxy.ask()

    redis.freeze()
    began = time.monotonic()
    answers = await burst(proxy, [prose(seed, 300) for seed in range(100)], ids=True)
    seconds = time.monotonic() - began
    print(f"the last 503 came after {seconds:.2f} s")

    assert (answers, seconds < 2.5) == ({"store_failed": 100}, True)
