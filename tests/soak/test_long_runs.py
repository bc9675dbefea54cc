"""A step costs the same however long its run is, whatever the other runs hold, and however slow the link to Redis."""

import asyncio
import base64
import json
import os
import sqlite3
import time
import uuid
from collections import Counter
from contextlib import closing

import aiohttp
import pytest
from redis.asyncio import Redis

from bench.contenders import cpu_seconds, mebibytes
from runbrake.core import events as ev
from runbrake.core.records import CODEC
from runbrake.core.types import Usage
from tests.soak.conftest import each, sized
from tests.support import run_shapes
from tests.support.link import link
from tests.support.provider import Turn, asks, call
from tests.support.proxy import PATHS, eventually, request_body
from tests.support.run_shapes import sentence

pytestmark = pytest.mark.soak
POLICY = "{limits: {cost: 100000, refusals: 1000}, tools: {banned: {calls: 0}}, loops: {no_progress: balanced}}"
MIB = 2**20
HARDEST_SHAPES = ["unanswered calls", "the same request", "a new text each step"]


def noise(size):
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


@pytest.fixture
async def serve(start, provider):
    """Starts `runbrake serve` on a store. Neither its log lines nor the model's requests are kept."""
    tenant = uuid.uuid4().hex
    provider.script = lambda asked: provider.asked.clear() or Turn("Done.")
    async with aiohttp.ClientSession() as http:

        async def serve(store, **sections):
            proxy = await start.process(POLICY, ["--store", store, "--tenant", tenant], **sections)
            proxy.http = http
            return proxy

        yield serve


async def converse(proxy, run, messages):
    reply = await proxy.post(PATHS["chat"], run, json=request_body("chat") | {"messages": messages})
    assert reply.status == 200, reply.data
    return json.loads(reply.data)["choices"][0]["message"]


class Run:
    """An agent that keeps only its task and its last turn, so that each of its steps has the same bytes."""

    def __init__(self, name):
        self.name, self.last_turn = name, []

    async def step(self, proxy):
        turn = await converse(proxy, self.name, [{"role": "user", "content": "Do it. " * 200}, *self.last_turn])
        [asked] = turn["tool_calls"]
        self.last_turn = [turn, {"role": "tool", "tool_call_id": asked["id"], "content": sentence()}]


async def cpu_for(proxy, work):
    """With the work that follows in the background."""
    await asyncio.sleep(0.6)
    before = cpu_seconds(proxy.process.pid)
    await work
    await asyncio.sleep(0.6)
    return cpu_seconds(proxy.process.pid) - before


async def has_no_store_error(proxy):
    return await proxy.metric("runbrake_store_errors_total") == await proxy.metric("runbrake_store_losses_total") == 0


@pytest.mark.parametrize(("kind", "most"), [("sqlite", 20), ("standalone", 6)])
async def test_a_late_step_costs_what_an_early_one_does_and_a_restart_is_quick(serve, provider, store_url, kind, most):
    count, length = sized((2, 150), (most, 2000))
    provider.script = lambda asked: provider.asked.clear() or asks(call("search", query=sentence()))
    proxy = await serve(store_url(kind))

    async def advance(runs, steps):
        for _ in range(steps):
            await each(lambda run: run.step(proxy), runs, 2)

    runs = [Run(f"run-{number}") for number in range(count)]
    await advance(runs, length)

    # Early and late steps are measured in turns, so that a busy machine slows both alike. An early one is the 6th to
    # the 15th of its run. The late ones are so many that their share of snapshots is among them.
    early = late = 0
    for turn in range(sized(1, 3)):
        young = [Run(f"young-{turn}-{number}") for number in range(count * 10)]
        await advance(young, 5)
        early += await cpu_for(proxy, advance(young, 10))
        late += await cpu_for(proxy, advance(runs, 100))
    memory = mebibytes(proxy.process.pid)
    assert await has_no_store_error(proxy)

    await proxy.crash_and_restart()
    waits = []
    for run in runs:
        began = time.perf_counter()
        await run.step(proxy)
        waits.append(time.perf_counter() - began)

    steps = count * 100 * sized(1, 3)
    print(
        f"\n{count} runs on {kind}: step 10 takes {early / steps * 1000:.2f} ms of CPU, and those after step {length:,}"
        f" {late / steps * 1000:.2f} ms ({late / early:.2f}x), in {memory:.0f} MiB."
        f" After a restart, the slowest first step takes {max(waits) * 1000:.0f} ms"
    )
    # A short run has too few steps to even out a busy machine.
    assert late / early <= sized(2, 1.5)
    assert max(waits) < 1


@pytest.mark.parametrize("shape", sized(HARDEST_SHAPES[:1], HARDEST_SHAPES))
async def test_an_untidy_run_stays_cheap_and_is_folded_quickly_with_no_snapshot(start, provider, tmp_path, shape):
    length, file = sized(200, 2000), tmp_path / "runs.db"
    sections = run_shapes.Run.sections(provider)
    proxy = await start.process(run_shapes.POLICY, ["--store", f"sqlite://{file}"], **sections)
    async with aiohttp.ClientSession() as proxy.http:
        run = run_shapes.Run(shape, provider, "long")
        await run.advance(proxy, length)

        with closing(sqlite3.connect(file)) as database, database:
            database.execute("DELETE FROM snapshots")
        await proxy.crash_and_restart()
        before = cpu_seconds(proxy.process.pid)
        await run.step(proxy)
        first = cpu_seconds(proxy.process.pid) - before
        await asyncio.sleep(sized(0.5, 2))

        async def cpu_for_ten_steps(run):
            before = cpu_seconds(proxy.process.pid)
            await run.advance(proxy, 10)
            return cpu_seconds(proxy.process.pid) - before

        early = late = 0
        for turn in range(sized(6, 30)):
            young = run_shapes.Run(shape, provider, f"young-{turn}")
            await young.advance(proxy, 5)
            early += await cpu_for_ten_steps(young)
            late += await cpu_for_ten_steps(run)

    print(
        f"\nWith {shape}, a step after the {length:,}th takes {late / early:.2f}x the CPU of step 10."
        f" After a restart with no snapshot, the first takes {first * 1000:.0f} ms of CPU"
    )
    assert (late / early <= sized(2, 1.5), first < 1) == (True, True)


async def hide(proxy, provider, run, size):
    """Give the run a hidden turn, and return the history that it belongs to."""
    messages, script = [{"role": "user", "content": sentence()}], provider.script
    provider.play(asks(call("banned", text=noise(size))), Turn("I cannot."))
    messages.append(await converse(proxy, run, messages))
    provider.script = script
    provider.asked.clear()
    return [*messages, {"role": "user", "content": "Go on."}]


async def sends_its_hidden_turn(proxy, provider, run, messages, size):
    provider.play(Turn("Done."))
    await converse(proxy, run, messages)
    return len(provider.asked[-1].raw) > size


async def test_runs_with_large_hidden_turns_take_turns_as_cheaply_as_small_ones(serve, provider, store_url):
    proxy, count = await serve(store_url("standalone")), sized(8, 40)
    small, large = ([f"{name}-{number}" for number in range(count)] for name in ("small", "large"))
    histories = [await hide(proxy, provider, run, 5 * MIB) for run in large]
    for run in small:
        await hide(proxy, provider, run, 100)

    async def take_turns(runs):
        for run in runs * 10:
            assert (await proxy.ask("chat", run, prompt=sentence())).ok

    ratio = await cpu_for(proxy, take_turns(large)) / await cpu_for(proxy, take_turns(small))

    memory = mebibytes(proxy.process.pid)
    print(f"\n{count} runs with 5 MiB hidden each: {ratio:.2f}x the CPU of small ones, in {memory:.0f} MiB")
    assert (ratio < 2, memory < 250) == (True, True)
    assert await sends_its_hidden_turn(proxy, provider, large[0], histories[0], 5 * MIB)


async def test_a_large_log_is_served_over_a_slow_link(serve, provider, servers):
    url, _ = servers.standalone()
    turns, largest = sized((4, 2 * MIB), (33, 20 * MIB))
    with link(url, bits_a_second=100e6) as slow:
        proxy = await serve(slow)
        history = await hide(proxy, provider, "large", largest)
        for _ in range(turns):
            await hide(proxy, provider, "large", MIB)
        assert await has_no_store_error(proxy)

        await proxy.crash_and_restart()
        began = time.perf_counter()
        assert (await proxy.ask("chat", "large")).ok
        first = time.perf_counter() - began
        loading = asyncio.gather(
            sends_its_hidden_turn(proxy, provider, "large", history, largest), proxy.trajectory("large")
        )
        waits = []
        while not loading.done():
            began = time.perf_counter()
            assert (await proxy.post("/openai/v1/embeddings", "small", json={"model": "test-model", "input": "a"})).ok
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(0.1)

        print(
            f"\n{turns + largest // MIB} MiB of hidden turns at 100 Mbit/s: the first step after a restart takes"
            f" {first * 1000:.0f} ms. While they are all read, another run waits at most {max(waits) * 1000:.0f} ms"
        )
        assert loading.result()[0]
        assert await has_no_store_error(proxy)


async def test_a_log_of_many_small_steps_with_no_snapshot_stalls_no_other_run(serve, servers):
    url, _ = servers.standalone()
    first, size = await serve(url), sized(4 * MIB, 33 * MIB)
    assert (await first.ask("chat", "long")).ok
    await first.kill()

    # The steps are added as a release without snapshots would have left them.
    steps = written = 0
    async with Redis.from_url(url) as redis:
        [log] = await redis.keys("*:log:long")
        while written < size:
            events = []
            for step in (uuid.uuid4().hex for _ in range(500)):
                events += [ev.StepAdmitted(step, "test-model"), ev.StepSettled(step, Usage(9, 1), 5, marks=(step,) * 8)]
            items = [b"%s %s" % (noise(16).encode(), CODEC.encode(time.time(), [event], "")) for event in events]
            await redis.rpush(log, *items)
            steps, written = steps + 500, written + sum(map(len, items))

        proxy = await serve(url)
        loading, began, waits = asyncio.create_task(proxy.ask("chat", "long")), time.perf_counter(), []
        while not loading.done():
            asked_at = time.perf_counter()
            assert (await proxy.ask("chat", "other")).ok
            waits.append(time.perf_counter() - asked_at)
        without = time.perf_counter() - began
        await eventually(lambda: redis.keys("*:snapshot:long"), 120)
    assert loading.result().ok
    assert await has_no_store_error(proxy)

    await proxy.crash_and_restart()
    began = time.perf_counter()
    assert (await proxy.ask("chat", "long")).ok
    with_one = time.perf_counter() - began

    print(
        f"\n{steps:,} steps in {written / MIB:.0f} MiB: a first step takes {without:.1f} s with no snapshot, while"
        f" another run waits at most {max(waits) * 1000:.0f} ms, and {with_one * 1000:.0f} ms with one"
    )
    assert (max(waits) < 1, with_one < 1) == (True, True)


async def test_a_far_replica_and_a_near_one_share_a_busy_run(serve, provider, servers):
    url, _ = servers.standalone()
    seconds, served = sized(4, 8), Counter()

    async def answer(asked):
        provider.asked.clear()
        if b"slowly" in asked.raw:
            await asyncio.sleep(seconds * 0.9)
        return Turn(sentence())

    async def work(name, proxy):
        while time.monotonic() < end:
            assert (await proxy.ask(prompt=sentence())).ok
            served[name] += 1

    provider.script = answer
    with link(url, round_trip=0.02) as distant:
        near, far = [await serve(store, trajectories={"lease": "3s"}) for store in (url, distant)]
        end = time.monotonic() + seconds
        workers = [work(name, proxy) for name, proxy in (("near", near), ("far", far)) for _ in range(4)]
        slow, *_ = await asyncio.gather(far.ask(prompt="Answer slowly."), *workers)
        events = (await near.settled())["events"]

    print(f"\nIn {seconds} s, a replica beside Redis takes {served['near']} steps, and one 20 ms away {served['far']}")
    assert slow.ok
    assert [event for event in events if event.get("lapsed")] == []
    assert min(served["near"], served["far"]) > 2 * seconds
