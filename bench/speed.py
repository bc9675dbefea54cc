"""`make bench`: every proxy under every workload, interleaved. It prints Markdown, and draws docs/images/speed.svg."""

import argparse
import asyncio
import operator
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from bench import chart, contenders, workloads
from tests.support.redis_servers import Servers

DIRECT, BARE, SQLITE, REDIS = "no proxy", "bare aiohttp", "runbrake, SQLite", "runbrake, Redis"


def start(stack, folder, peers):
    model = contenders.module(stack, folder, "model")
    url, [redis] = stack.enter_context(Servers(folder)).standalone()
    proxies = {"nginx": contenders.nginx(stack, folder, model.url)} if peers else {}
    proxies[BARE] = contenders.module(stack, folder, "bare", model.url)
    proxies[SQLITE] = contenders.runbrake(stack, folder, model.url, f"sqlite://{folder}/store.db")
    proxies[REDIS] = contenders.runbrake(stack, folder, model.url, url)
    return (
        model,
        url,
        redis.client,
        proxies | ({"LiteLLM": contenders.litellm(stack, folder, model.url)} if peers else {}),
    )


async def memory_with_prices(http, folder, model, store):
    """Return the MiB of a fresh sidecar that has priced one request from the built-in list."""
    with ExitStack() as stack:
        process = contenders.runbrake(stack, folder, model.url, store)
        await workloads.Run(http, process.url).send("want-call", model="gpt-4o")
        return process.memory()


async def race(http, everyone, rounds):
    """The first round warms up. CPU is read after a pause, so that work put off by a request is counted."""
    cpu, seconds = defaultdict(list), defaultdict(list)
    for number in range(rounds + 1):
        for load, workload in workloads.WORKLOADS.items():
            for name, process in everyone.items():
                print(f"round {number}, {load}: {name}".ljust(80), end="\r", file=sys.stderr)
                measured = await workload(http, process.url)
                before = process.cpu()
                times = await measured()
                await asyncio.sleep(0.1)
                if number:
                    cpu[load, name].append((process.cpu() - before) / len(times) * 1000)
                    seconds[load, name] += times
    return cpu, seconds


def table(title, names, rows):
    print(f"\n| {title} | {' | '.join(names)} |\n|{' --- |' * (len(names) + 1)}")
    for label, cell in rows.items():
        print(f"| {label} | {' | '.join(map(cell, names))} |")


def report(proxies, cpu, seconds, with_prices):
    def cost(load):
        def cell(name):
            # The machine's speed drifts, so each round is compared with the bare proxy's in that round.
            ratio = statistics.median(map(operator.truediv, cpu[load, name], cpu[load, BARE]))
            return f"{statistics.median(cpu[load, name]):.2f} ms ({ratio:.2f}x)"

        return cell

    def added(load, percentile):
        def at(name):
            return statistics.quantiles(seconds[load, name], n=100, method="inclusive")[percentile - 1]

        return lambda name: f"{(at(name) - at(DIRECT)) * 1000:.1f} ms"

    small, _, _, large, _, stream = workloads.WORKLOADS
    table("CPU a request", proxies, {load: cost(load) for load in workloads.WORKLOADS})
    rows = {f"{load}, p{n}": added(load, n) for load in (small, large) for n in (50, 99)}
    table("added latency", proxies, rows | {"first token, p50": added(stream, 50)})
    rows = {
        "idle memory": lambda name: f"{proxies[name].idle:.0f} MiB",
        "idle, with the built-in prices loaded": lambda name: with_prices.get(name, ""),
        "memory after the run": lambda name: f"{proxies[name].memory():.0f} MiB",
        "time to ready": lambda name: f"{proxies[name].ready:.2f} s",
    }
    table("process", proxies, rows)


async def load_on_redis(http, process, redis):
    def counters():
        stats = redis.info("all")
        scripts, seconds = stats["cmdstat_evalsha"]["calls"], stats["used_cpu_user"] + stats["used_cpu_sys"]
        return scripts, stats["total_net_input_bytes"], stats["used_memory"], seconds * 1e6

    before = counters()
    for _ in range(20):
        await (await workloads.small(http, process.url))()
    await asyncio.sleep(1)
    scripts, sent, kept, cpu = ((after - first) / 1000 for first, after in zip(before, counters(), strict=True))
    print(f"\nRedis, a step: {scripts:.2f} scripts, {sent:.0f} bytes sent, {kept:.0f} bytes kept, {cpu:.0f} us of CPU.")


async def main(arguments):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model, redis_url, redis, proxies = start(stack, folder, not arguments.alone)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=2)) as http:
            with_prices = {
                name: f"{await memory_with_prices(http, folder, model, store):.0f} MiB"
                for name, store in {SQLITE: f"sqlite://{folder}/priced.db", REDIS: redis_url}.items()
            }
            cpu, seconds = await race(http, {DIRECT: model} | proxies, arguments.rounds)
            report(proxies, cpu, seconds, with_prices)
            if not arguments.alone:
                await load_on_redis(http, proxies[REDIS], redis)
                medians = {key: statistics.median(values) for key, values in cpu.items()}
                (contenders.ROOT / "docs/images/speed.svg").write_text(
                    chart.draw(medians, workloads.WORKLOADS, proxies)
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--alone", action="store_true", help="only runbrake and the bare proxy")
    asyncio.run(main(parser.parse_args()))
