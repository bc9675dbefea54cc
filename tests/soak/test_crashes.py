"""`kill -9` at random moments, under load."""

import asyncio
import random
from collections import Counter
from decimal import Decimal

import aiohttp
import pytest

from tests.soak.conftest import sized
from tests.support.provider import INPUT_PRICE, OUTPUT_PRICE, asks, call
from tests.support.proxy import eventually, request_body

pytestmark = pytest.mark.soak
CAP, CALLS, STEPS = Decimal("0.06"), 6, 14
POLICY = f"""
limits: {{cost: {CAP}, steps: {STEPS}, refusals: 100}}
tools: {{read: {{calls: {CALLS}}}, banned: {{calls: 0}}}}
"""


@pytest.mark.parametrize("kind", ["sqlite", "standalone"])
async def test_no_ceiling_is_passed_no_count_or_edit_is_lost_and_no_hold_is_stuck(
    start, provider, store_url, tmp_path, kind
):
    sections = {"trajectories": {"lease": "2s"}, "budgets": {"all": {"cost": 10_000, "per": "month"}}}
    proxy = await start.process(POLICY, ["--store", store_url(kind), "--tenant", tmp_path.name], **sections)
    chance, bills, asked, ran, outcomes = random.Random(1), Counter(), Counter(), Counter(), Counter()
    running = True

    async def script(request):
        """Every turn is signed over a history with edits, so the provider rejects a request that has lost one."""
        name = request.said[0]
        bills[name] += request.tokens * INPUT_PRICE + min(20, request.cap) * OUTPUT_PRICE
        asked[name] += 1
        provider.asked.clear()
        await asyncio.sleep(chance.uniform(0, 0.03))
        batch = chance.choice([["read"], ["banned", "read"], ["banned"], ["other", "banned"]])
        return asks(*(call(tool) for tool in batch), thinking="Go on.")

    async def one_run(name):
        body = request_body("anthropic", name) | {"max_tokens": 100}
        while True:
            try:
                reply = await proxy.post("/anthropic/v1/messages", name, json=body)
            except aiohttp.ClientError:  # the proxy has been killed, and is on its way back
                await asyncio.sleep(0.1)
                continue
            if outcome := reply.headers.get("X-Runbrake-Outcome"):
                return outcome
            assert reply.status == 200, reply.data
            content = (await reply.json())["content"]
            calls = [block for block in content if block["type"] == "tool_use"]
            ran.update((name, block["name"]) for block in calls)
            results = [{"type": "tool_result", "tool_use_id": block["id"], "content": "word " * 100} for block in calls]
            body["messages"] += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]

    async def worker(number):
        turn = 0
        while running:
            turn += 1
            outcome = await one_run(f"run-{number}-{turn}")
            outcomes[outcome] += 1

    provider.script = script
    workers = asyncio.gather(*map(worker, range(8)))
    for _ in range(kills := sized(6, 100)):
        await asyncio.sleep(chance.uniform(0.1, 0.8))
        await proxy.crash_and_restart()
    running = False
    await workers

    runs = {name: await proxy.settled(name) for name in bills}
    print(f"\n{kind}: {kills} kills, {len(runs)} runs, {asked.total()} model calls, {dict(outcomes)}")
    assert runs
    for name, run in runs.items():
        assert bills[name] <= Decimal(run["cost"]) <= CAP
        assert asked[name] <= run["steps"] <= STEPS
        assert ran[name, "read"] <= run["tools"].get("read", {"calls": 0})["calls"] <= CALLS
        assert (ran[name, "banned"], run["held"]) == (0, "0")

    async def books_agree():
        [budget] = (await proxy.api("budgets"))["budgets"]
        return budget["held"] == "0" and Decimal(budget["used"]) >= sum(Decimal(run["cost"]) for run in runs.values())

    await eventually(books_agree, 90)
