"""A fleet on one Redis and one tenant: most pods idle, some at work under a shared budget, and some killed.

It prints what each of those costs Redis, for docs/sizing.md.
"""

import asyncio
import sys
import time
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.soak.conftest import each, sized
from tests.support.provider import INPUT_PRICE, OUTPUT_PRICE, Turn
from tests.support.proxy import Proxy, eventually

pytestmark = pytest.mark.soak
REAL, SIMULATED, DOOMED = sized((2, 40, 5), (40, 1000, 50))
AT_WORK, STEPS = sized((10, 2), (200, 3))
WINDOW_SECONDS = sized(4, 12)
POLICY = "limits: {steps: 50}"
SECTIONS = {
    "budgets": {"all": {"cost": 100_000, "per": "month"}},
    "trajectories": sized({"idle": "2s", "lease": "3s"}, {"idle": "20s"}),
}
MOST_TOKENS = 100


class Load(NamedTuple):
    """What Redis has done. Its own count of commands includes those inside scripts."""

    commands: float
    sent: float
    on_the_one_slot: float
    cpu_us: float
    bytes_in: float
    bytes_out: float

    def less(self, other, times=1):
        return Load(*(mine - theirs * times for mine, theirs in zip(self, other, strict=True)))

    def per(self, amount):
        return Load(*(value / amount for value in self))

    def __str__(self):
        return (
            f"{self.sent:.2f} commands sent ({self.commands:.2f} with those in scripts), "
            f"{self.on_the_one_slot:.2f} of them to the tenant's one slot, {self.cpu_us:.0f} us of CPU, "
            f"{self.bytes_in:.0f} bytes in, {self.bytes_out:.0f} bytes out"
        )


class Meter:
    """Reads Redis's own counters. The slow log, set to take everything, says where each command went."""

    def __init__(self, client):
        self.client = client
        client.config_set("slowlog-max-len", 1_000_000)

    def _counters(self):
        stats = self.client.info("all")
        cpu_us = (stats["used_cpu_user"] + stats["used_cpu_sys"]) * 1e6
        traffic = stats["total_net_input_bytes"], stats["total_net_output_bytes"]
        return Load(stats["total_commands_processed"], 0, 0, cpu_us, *traffic)

    @asynccontextmanager
    async def window(self):
        self.client.slowlog_reset()
        self.client.config_set("slowlog-log-slower-than", 0)
        before, began = self._counters(), time.monotonic()
        yield
        load, self.seconds = self._counters().less(before), time.monotonic() - began
        self.client.config_set("slowlog-log-slower-than", -1)
        # A command inside a script comes from no address.
        count = """
            local sent, on_the_slot = 0, 0
            for _, entry in ipairs(redis.call('SLOWLOG', 'GET', -1)) do
              if string.find(entry[5], '127.0.0.1', 1, true) then
                sent = sent + 1
                if string.find(table.concat(entry[4]), '{default}', 1, true) then on_the_slot = on_the_slot + 1 end
              end
            end
            return {sent, on_the_slot}"""
        sent, on_the_one_slot = self.client.eval(count, 0)
        self.load = load._replace(sent=sent, on_the_one_slot=on_the_one_slot)


async def simulated(start, url, count, errors):
    """Return a process, and the many sidecars in it."""
    command = [sys.executable, Path(__file__).with_name("pods.py"), start.write(POLICY, **SECTIONS), url, str(count)]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, stderr=errors)
    start.stack.push_async_callback(kill, process)
    urls = (await process.stdout.readline()).decode().split()
    assert len(urls) == count
    return process, [Proxy(url, None, start.http, start.stack) for url in urls]


async def kill(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


async def test_a_fleet_keeps_its_books_and_is_quiet(start, servers, provider, tmp_path):
    url, [redis] = servers.standalone()
    errors = start.stack.enter_context((tmp_path / "errors").open("w"))
    real = []

    async def start_a_real_one(_):
        real.append(await start.process(POLICY, ["--store", url], **SECTIONS))

    await each(start_a_real_one, range(REAL), 8)
    _, pods = await simulated(start, url, SIMULATED, errors)
    doomed_process, doomed = await simulated(start, url, DOOMED, errors)
    doomed.append(real.pop())
    workers = [*real, *pods][:AT_WORK]
    everyone = REAL + SIMULATED + DOOMED
    meter = Meter(redis.client)
    await asyncio.sleep(1)

    async with meter.window():
        await asyncio.sleep(WINDOW_SECONDS)
    idle = meter.load.per(meter.seconds)
    connections = redis.client.info("clients")["connected_clients"] - 1
    print(f"\n{everyone} pods, {REAL} of them processes, with {connections / everyone:.2f} connections each")
    print(f"an idle pod, a second: {idle.per(everyone)}")
    assert idle.commands / everyone < 0.5

    # Each worker has one call in flight. So have the doomed, whose calls are never answered.
    answer, never = asyncio.Event(), asyncio.Event()

    async def script(asked):
        await (never if asked.said[0] == "doomed" else answer).wait()
        return Turn("Done.")

    def ask(pod, name, prompt="Hello " * 340):
        return pod.ask("chat", name, prompt=prompt, max_tokens=MOST_TOKENS)

    provider.script = script
    calls = asyncio.gather(*(ask(pod, f"run-{number}") for number, pod in enumerate(workers)))
    await eventually(lambda: len(provider.asked) == AT_WORK, 60)
    await asyncio.sleep(1.5)
    async with meter.window():
        await asyncio.sleep(WINDOW_SECONDS)
    print(f"a call in flight, a second: {meter.load.per(meter.seconds).less(idle).per(AT_WORK)}")
    answer.set()
    assert {reply.status for reply in await calls} == {200}

    async def work(number, steps=1):
        for _ in range(steps):
            assert (await ask(workers[number], f"run-{number}")).status == 200
            await asyncio.sleep(sized(0.5, 2))

    await asyncio.sleep(1)
    # The window has one step of each, since Redis answers nobody while it counts a long slow log.
    async with meter.window():
        await each(work, range(AT_WORK), AT_WORK)
    print(f"a step: {meter.load.less(idle, meter.seconds).per(AT_WORK)}")
    await each(lambda number: work(number, STEPS), range(AT_WORK), AT_WORK)
    print(f"at work, {(redis.client.info('clients')['connected_clients'] - 1) / everyone:.2f} connections a pod")

    lost_calls = [asyncio.create_task(ask(pod, f"dead-{number}", "doomed")) for number, pod in enumerate(doomed)]
    await eventually(lambda: sum(asked.said[0] == "doomed" for asked in provider.asked) == len(doomed), 60)
    await asyncio.gather(kill(doomed_process), doomed[-1].kill())
    killed_at = time.monotonic()
    await asyncio.gather(*lost_calls, return_exceptions=True)
    never.set()

    # No index of what is due is left once every run has been charged and closed.
    await eventually(lambda: not redis.client.exists(*(f"runbrake:1:{{default:{n}}}:due" for n in range(64))), 90)
    print(f"every run was closed {time.monotonic() - killed_at:.0f} s after the kill, under {SECTIONS['trajectories']}")

    reader = real[0]
    living = [await reader.trajectory(f"run-{number}") for number in range(AT_WORK)]
    dead = [await reader.trajectory(f"dead-{number}") for number in range(len(doomed))]
    assert all(run["events"][-1]["type"] == "closed" and run["held"] == "0" for run in (*living, *dead))
    answered = [asked for asked in provider.asked if asked.said[0] != "doomed"]
    bill = sum(asked.tokens * INPUT_PRICE + 20 * OUTPUT_PRICE for asked in answered)
    assert sum(Decimal(run["cost"]) for run in living) == bill
    # A call whose process died is charged its whole hold.
    assert all(Decimal(run["cost"]) >= MOST_TOKENS * OUTPUT_PRICE for run in dead)
    [budget] = (await reader.api("budgets"))["budgets"]
    books = [Decimal(budget["used"]), Decimal((await reader.api("spend"))["total"]["cost"]), Decimal(budget["held"])]
    total = bill + sum(Decimal(run["cost"]) for run in dead)
    assert books == [total, total, 0]
    warnings = [line for pod in real for line in pod.lines if '"level": "info"' not in line]
    assert (warnings, (tmp_path / "errors").read_text()) == ([], "")
