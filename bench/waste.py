"""`python -m bench.waste`: what a step pays to be recorded, and how much a report delays the agents."""

import asyncio
import json
import statistics
import tempfile
import time
import timeit
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from bench import contenders, workloads
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.history import prefix
from tests.support.proxy import free_port

RUNS, STEPS = 300, 30
LONGEST = 1000


def microseconds_a_step(turns):
    """The size of a request, and the best of 20 timings of the checksums that each step takes of it."""
    messages = workloads.Run(None, "", turns).messages
    body = Body(json.dumps({"model": "m", "messages": messages, "tools": workloads.TOOLS}).encode())
    raw = CHAT.messages(body)
    earlier = prefix.outline(body, raw, False)
    times = timeit.repeat(lambda: prefix.change(earlier, prefix.outline(body, raw, False), raw), number=200, repeat=20)
    return f"{len(body.data) // 1000} KB in {min(times) / 200 * 1e6:.0f} us"


async def fill(http, url):
    for steps in [LONGEST] + [STEPS] * RUNS:
        run = workloads.Run(http, url)
        for _ in range(steps):
            await run.step(200)


async def latencies(http, url, until):
    seconds, small = [], await workloads.small(http, url)
    while not until.done():
        seconds += await small()
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return f"p50 {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms, worst {max(seconds) * 1000:.0f} ms"


async def report(http, port):
    began = time.monotonic()
    headers = {"Authorization": f"Bearer {contenders.KEY}"}
    async with http.get(f"http://127.0.0.1:{port}/api/waste", headers=headers) as reply:
        found = await reply.json()
    return f"{found['runs']:,} runs and {found['steps']:,} steps in {time.monotonic() - began:.1f} s"


async def main():
    print("The checksums of a request:", microseconds_a_step(1), "and", microseconds_a_step(100))
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        model = contenders.module(stack, folder, "model")
        proxy = contenders.runbrake(stack, folder, model.url, f"sqlite://{folder}/store.db", admin=port)
        async with aiohttp.ClientSession() as http:
            await fill(http, proxy.url)
            print("The first report, which loads the price list:", await report(http, port))
            print("A report alone:", await report(http, port))
            reporting = asyncio.create_task(report(http, port))
            print("A step during a report:", await latencies(http, proxy.url, reporting))
            print("That report:", await reporting)
            print("A step with no report:", await latencies(http, proxy.url, asyncio.create_task(asyncio.sleep(3))))


if __name__ == "__main__":
    asyncio.run(main())
