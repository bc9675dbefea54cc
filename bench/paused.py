"""`python -m bench.paused`: what paused runs cost a sidecar, and the other runs on it. `make bench` runs it too."""

import argparse
import asyncio
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from bench import contenders, workloads
from tests.support.redis_servers import Servers

PAUSED = 500
TURNS = 5
"""Each waiting request has so many turns of history, which makes it about 20 KB."""
POLICY = """  - name: waits
    match: {headers: {X-Waits: "yes"}}
    on_limit: pause
    limits: {steps: 0}
"""


def start(stack, folder, model, store):
    folder.mkdir()
    return contenders.runbrake(stack, folder, model.url, store.format(folder=folder), first_policies=POLICY)


async def wait(http, url, stream):
    body = {"model": "bench-model", "messages": workloads.Run(http, url, TURNS).messages, "stream": stream}
    headers = {"X-Waits": "yes", "X-Trajectory-Id": workloads.Run(http, url).id}
    async with http.post(f"{url}/v1/chat/completions", json=body, headers=headers) as reply:
        return (await reply.read())[-300:]


async def measure(http, busy, free, redis, seconds):
    """`busy` gets the paused runs, half of them streams. `free` is the same sidecar with none."""
    waiting = [asyncio.create_task(wait(http, busy.url, stream=bool(n % 2))) for n in range(PAUSED)]
    await asyncio.sleep(10)
    before = busy.cpu(), free.cpu(), commands(redis)
    await asyncio.sleep(seconds)
    cells = [f"{(each.cpu() - cpu) / seconds:.1%}" for each, cpu in zip((busy, free), before, strict=False)]
    cells.append(f"{(commands(redis) - before[2]) / seconds:.0f}" if redis else "")

    steps = {busy: [], free: []}
    for _ in range(100):
        # The two take turns, so that a change in the machine's load meets them alike.
        for proxy, times in steps.items():
            run = workloads.Run(http, proxy.url)
            times += [await run.step(200) for _ in range(5)]
    cells += [f"{statistics.median(times) * 1000:.2f} ms" for times in steps.values()]
    cells.append(f"{busy.memory() - free.memory():.0f} MiB")

    answers = [task.result() for task in waiting if not task.cancel()]
    assert not answers, f"{len(answers)} requests have stopped waiting, such as with {answers[0]}"
    return cells


def commands(redis):
    return redis.info("stats")["total_commands_processed"] if redis else 0


async def main(seconds):
    titles = ["CPU", "with none", "Redis commands a second", "another run's step", "with none", "memory"]
    print(f"\n| {PAUSED} paused runs | {' | '.join(titles)} |\n|{' --- |' * 7}")
    for kind in ("SQLite", "Redis"):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            model = contenders.module(stack, folder, "model")
            stores = ["sqlite://{folder}/store.db"] * 2
            redis = None
            if kind == "Redis":
                servers = stack.enter_context(Servers(folder))
                (first, [server]), (second, _) = servers.standalone(), servers.standalone()
                stores, redis = [first, second], server.client
            busy, free = (start(stack, folder / str(n), model, store) for n, store in enumerate(stores))
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
                print(f"| {kind} | {' | '.join(await measure(http, busy, free, redis, seconds))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=120)
    asyncio.run(main(parser.parse_args().seconds))
