"""Memory, under many streams, many trajectories and large bodies."""

import asyncio
import base64
import gzip
import io
import json
import os
import resource
from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from bench.contenders import cpu_seconds, mebibytes
from tests.soak.conftest import at_rest, each, sized, sockets
from tests.support.provider import Turn
from tests.support.proxy import eventually, request_body

pytestmark = pytest.mark.soak
CHAT = "/openai/v1/chat/completions"
POLICY = "{limits: {cost: 1000}, loops: {no_progress: balanced}}"


async def test_1000_open_streams(start, provider):
    proxy, release = await start.process(POLICY), asyncio.Event()
    before = sockets(proxy)
    provider.play(Turn("word " * 50, edit_stream=lambda events: [*events[:-3], release, *events[-3:]]))
    requests = []
    for number in range(1000):
        requests.append(asyncio.create_task(proxy.ask("chat-stream", f"run-{number}", prompt="word " * 2000)))
        await eventually(lambda: provider.open > len(requests) - 50, 120)
    await eventually(lambda: provider.open == 1000, 120)

    memory = mebibytes(proxy.process.pid)
    release.set()

    print(f"\n1,000 open streams: {memory:.0f} MiB")
    assert all(reply.data.endswith(b"[DONE]\n\n") for reply in await asyncio.gather(*requests))
    assert memory < 250
    await at_rest(proxy, ["run-0", "run-999"], before)


async def test_many_trajectories_take_flat_memory_and_the_store_shrinks_again(start, provider, tmp_path):
    total = sized(6000, 100_000)
    proxy = await start.process(POLICY, trajectories={"idle": "2s", "keep": "20s"})
    proxy.lines = type("Forgetful", (list,), {"append": lambda *_: None})()
    provider.script = lambda asked: provider.asked.clear() or Turn("Done.")
    file, memory, sizes = tmp_path / "store.db", [], []

    async with aiohttp.ClientSession() as proxy.http:

        async def run(number):
            assert (await proxy.ask(trajectory=f"run-{number}")).ok

        for part in range(10):
            await each(run, range(part * total // 10, (part + 1) * total // 10), 8)
            memory.append(round(mebibytes(proxy.process.pid)))
            sizes.append(file.stat().st_size)

        async def all_counted():
            return await asyncio.sleep(0.5, await proxy.metric("runbrake_trajectories_total") == total)

        await eventually(all_counted, 300)
        postings = 250 * total  # the books remember each posting for two hours
        # How large the file grew depends on the machine's speed, so it may never have passed the fixed bound.
        await eventually(lambda: file.stat().st_size < min(max(sizes), postings + 2**21), 120)

    print(f"\n{total:,} trajectories: {memory} MiB; store from {max(sizes) >> 10} to {file.stat().st_size >> 10} KiB")
    assert memory[-1] < memory[4] + 10


def with_image(size):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(size * 3 // 4)).decode()
    return json.dumps(request_body("chat", [{"type": "image_url", "image_url": {"url": url}}])).encode()


def with_messages(size):
    turns = [
        {"role": role, "content": f"word {n} " * 200} for n in range(size // 3600) for role in ("assistant", "user")
    ]
    return json.dumps({"model": "test-model", "messages": [{"role": "user", "content": "Go."}, *turns]}).encode()


@pytest.fixture
async def sink(start, aiohttp_server):
    """An upstream that reads any body at little cost, and answers when it is released."""
    release = asyncio.Event()

    async def handle(request):
        while await request.content.readany():
            pass
        await release.wait()
        return web.json_response({"choices": [{"message": {"content": "Done."}}], "usage": {"prompt_tokens": 9}})

    app = web.Application()
    app.router.add_post("/{rest:.*}", handle)
    start.upstreams["openai"]["url"] = str((await aiohttp_server(app)).make_url(""))
    return release


@pytest.mark.parametrize(
    ("make", "usual"), [(with_image, 3_200_000), (with_messages, 400_000)], ids=["an image", "messages"]
)
async def test_ten_times_the_bytes_cost_about_ten_times_as_much(start, sink, make, usual):
    sink.set()
    found = []
    for size in (usual, 10 * usual):
        proxy, body = await start.process(POLICY), make(size)
        await proxy.ask()
        pid = proxy.process.pid
        cpu, memory = cpu_seconds(pid), mebibytes(pid)
        for number in range(5):
            assert (await proxy.post(CHAT, f"{size}-{number}", data=io.BytesIO(body))).ok
        found.append(((cpu_seconds(pid) - cpu) / 5, mebibytes(pid, "VmHWM") - memory))
        print(f"\n{make.__name__}, {size / 1e6:g} MB: {found[-1][0] * 1000:.0f} ms, {found[-1][1]:.0f} MiB more")

    assert found[1][0] < 40 * found[0][0]  # a square would be 100
    assert found[1][1] < 8 * 10 * usual / 2**20


async def test_what_is_past_a_bound_is_refused_under_a_memory_cap(start, provider, sink):
    proxy = await start.process(POLICY)
    before, cap = sockets(proxy), int(mebibytes(proxy.process.pid, "VmData") + 450) * 2**20
    resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (cap, cap))

    async def endless():
        while True:
            yield b" " * 2**20

    async def status(name, **options):
        try:
            return (await proxy.post(CHAT, name, **options)).status
        except aiohttp.ClientError:
            return "closed"

    assert await status("endless", data=endless()) in (413, "closed")
    assert await status("bomb", data=gzip.compress(b" " * 2**29, 1), headers={"Content-Encoding": "gzip"}) == 413
    assert await status("deep", data='{"model": "test-model", "messages": ' + "[" * 10**6) == 400
    assert await status("header", headers={"x-long": "a" * 2**17}) in (400, "closed")
    assert await status("headers", headers={f"x-{n}": "a" for n in range(200)}) in (400, "closed")

    image = with_image(32_000_000)
    large = [asyncio.create_task(status(f"large-{n}", data=io.BytesIO(image))) for n in range(12)]
    await eventually(lambda: sum(task.done() for task in large) >= 9, 120)
    sink.set()
    statuses = Counter(await asyncio.gather(*large))

    print(
        f"\n12 requests of 32 MB at once: {dict(statuses)}, {mebibytes(proxy.process.pid, 'VmHWM'):.0f} MiB at the peak"
    )
    assert (statuses[200], statuses[503] + statuses["closed"]) == (3, 9)
    assert (await proxy.ask()).ok
    await at_rest(proxy, ["run-1"], before)
