"""`python -m bench.shares`: where the CPU of a small request goes, by cProfile. Built-ins count for their callers."""

import asyncio
import pstats
import re
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from bench import contenders, workloads

PROFILED = """
import cProfile, signal
from runbrake.cli.main import main
profile = cProfile.Profile()
signal.signal(signal.SIGUSR1, lambda *_: profile.enable())
main()
profile.dump_stats("profile")
"""


def part(file):
    found = re.search(r"(sqlite)|/runbrake/(\w+)/|(aiohttp)", file)
    return next(filter(None, found.groups())) if found else "other"


async def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = contenders.module(stack, folder, "model")
        proxy = contenders.runbrake(stack, folder, model.url, f"sqlite://{folder}/store.db", ("-c", PROFILED))
        proxy.process.send_signal(signal.SIGUSR1)
        async with aiohttp.ClientSession() as http:
            requests = sum([len(await (await workloads.crowd(http, proxy.url))()) for _ in range(5)])
        proxy.process.terminate()
        proxy.process.wait()
        stats, seconds = pstats.Stats(str(folder / "profile")), Counter()
    for (file, _, _), (_, _, own, _, callers) in stats.stats.items():
        for where, spent in [(key[0], each[2]) for key, each in callers.items()] if file == "~" else [(file, own)]:
            seconds[part(where)] += spent
    print(f"{stats.total_calls // requests:,} function calls a request")
    print(", ".join(f"{name} {spent / stats.total_tt:.0%}" for name, spent in seconds.most_common()))


if __name__ == "__main__":
    asyncio.run(main())
