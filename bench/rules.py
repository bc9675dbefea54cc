"""`python -m bench.rules`: what 50 rules add to the CPU of a step. `make bench` runs it too."""

import argparse
import asyncio
import json
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from bench import contenders, workloads

RULES = 50
NONE = "no rules"


def ban(number, tool):
    """A condition of each kind in turn, on the argument that the call has. None fits, so every one is tried."""
    conditions = [
        {"when": {"path": {"regex": f"(^|/)secret{number}/.*[.](pem|key)$"}}},
        {"when": {"path": f"*/private{number}/*"}},
        {"unless": {"path": {"regex": f"^(src|lib{number})/"}}},
        {"when": {"path": "src/*", "limit": {"over": 1000 + number}}},
        {"when": {"paths[]": f"/etc/{number}*"}},
    ]
    return {"name": f"ban-{number}", "tool": tool, "calls": 0, **conditions[number % len(conditions)]}


def count(number):
    return {"name": f"count-{number}", "tool": ["read", f"list{number}_*"], "calls": 100_000}


CONFIGS = {
    NONE: [],
    "no rules again, to show the noise": [],
    "10 on the called tool, of which 2 count it": [
        *map(count, range(2)),
        *(ban(n, "read" if n < 10 else f"tool{n}_*") for n in range(2, RULES)),
    ],
    "all on the called tool, of which 5 count it": [*map(count, range(5)), *(ban(n, "read") for n in range(5, RULES))],
    "all count it": [count(n) for n in range(RULES)],
}


def start(stack, folder, model, rules):
    folder.mkdir()
    store = f"sqlite://{folder}/store.db"
    return contenders.runbrake(stack, folder, model.url, store, more_policy=f"    rules: {json.dumps(rules)}\n")


async def main(rounds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = contenders.module(stack, folder, "model")
        proxies = {name: start(stack, folder / str(n), model, CONFIGS[name]) for n, name in enumerate(CONFIGS)}
        cpu = {name: [] for name in proxies}
        async with aiohttp.ClientSession() as http:
            for _ in range(rounds + 1):
                before = {name: proxy.cpu() for name, proxy in proxies.items()}
                # The proxies take turns at each run, so that a change in the machine's load meets them all alike.
                for _ in range(10):
                    for proxy in proxies.values():
                        run = workloads.Run(http, proxy.url)
                        for _ in range(5):
                            await run.step(200)
                await asyncio.sleep(0.1)
                for name, proxy in proxies.items():
                    cpu[name].append((proxy.cpu() - before[name]) / 50)

    print(f"\n| {RULES} rules | CPU a step | growth | idle memory | time to ready |\n|{' --- |' * 5}")
    for name, proxy in proxies.items():
        # The first round warms up.
        own, base = cpu[name][1:], cpu[NONE][1:]
        growth = statistics.median(each / other for each, other in zip(own, base, strict=True)) - 1
        cells = (
            f"{statistics.median(own) * 1000:.2f} ms",
            f"{growth:+.1%}",
            f"{proxy.idle:.0f} MiB",
            f"{proxy.ready:.2f} s",
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=30)
    asyncio.run(main(parser.parse_args().rounds))
