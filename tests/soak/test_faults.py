"""Bad clients, bad upstreams, a bad disk and a bad clock. Each ends in a clear error, and leaves nothing behind."""

import asyncio
import json
import resource
import socket

import pytest

from runbrake.engine import model_call
from runbrake.relay import app, bodies
from runbrake.relay.upstream import client as upstream
from runbrake.store.upkeep import Upkeep
from tests.soak.conftest import at_rest, each, sized, sockets
from tests.support.provider import DROP, Turn
from tests.support.proxy import eventually, request_body

pytestmark = pytest.mark.soak
POLICY = "limits: {cost: 1000}"


async def raw_request(proxy, name, body, sent=None):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", int(proxy.url.rpartition(":")[2])))
    reader, writer = await asyncio.open_connection(sock=connection)
    head = f"POST /t/{name}/openai/v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write((head + body)[:sent].encode())
    return reader, writer


@pytest.fixture
def impatient(monkeypatch):
    """Minutes become a second or two."""
    for target in ("runbrake.sidecar.IDLE_CONNECTION_SECONDS", "runbrake.sidecar.STALLED_CLIENT_SECONDS"):
        monkeypatch.setattr(target, 2)
    monkeypatch.setattr(bodies, "UPLOAD_SECONDS", 1)
    monkeypatch.setattr(upstream, "SILENCE_SECONDS", 1)


async def test_clients_that_vanish_and_upstreams_that_break(start, provider):
    proxy, count = await start.process(POLICY), sized(40, 500)
    before = sockets(proxy)
    plays = {
        "reset": lambda events: [*events[:2], DROP],
        "half": lambda events: [*events[:2], events[2][:25]],
        "left": lambda events: [*events[:2], 600],
    }
    provider.script = lambda asked: Turn("Some words here.", edit_stream=plays[asked.said[0]])

    async def suffer(number):
        for fault in ("reset", "half"):
            reply = await proxy.ask("chat-stream", f"run-{number}", prompt=fault)
            assert json.loads(reply.data.rpartition(b"data: ")[2])["error"]["code"] == "upstream_failed"
        body = json.dumps(request_body("chat-stream", "left"))
        for sent in (20, -20, None):
            reader, writer = await raw_request(proxy, f"run-{number}", body, sent)
            await (asyncio.sleep(0.01) if sent else reader.readuntil(b"data: "))
            writer.transport.abort()

    await each(suffer, range(count), 10)

    await at_rest(proxy, [f"run-{number}" for number in range(count)], before)
    await eventually(lambda: provider.open == 0)


async def test_slow_clients_are_let_go(impatient, start, provider):
    proxy = await start(POLICY)
    tasks = len(asyncio.all_tasks())
    provider.play(Turn("word", edit_stream=lambda events: [events[0], *[events[1] * 2000] * 100, 600]))
    body = json.dumps(request_body("chat-stream"))
    connections = [await raw_request(proxy, "run-1", body, sent) for sent in (20, -20, None)]

    assert await connections[0][0].read() == b""
    assert b"did not arrive whole" in await connections[1][0].readuntil(b"}")
    await eventually(lambda: provider.asked)
    assert (await proxy.settled())["held"] == "0"
    for _, writer in connections:
        writer.transport.abort()
    await eventually(lambda: len(asyncio.all_tasks()) <= tasks, 60)


@pytest.mark.parametrize(
    ("rest", "shortened", "code"),
    [
        ([600], (upstream, "SILENCE_SECONDS"), "upstream_timeout"),
        ([0.2, b": ping\n\n"] * 5000, (model_call, "LONGEST_CALL"), "upstream_timeout"),
        ([b"data: ", *[b"x" * 2**20] * 40], None, "upstream_failed"),
    ],
    ids=["it stalls", "it never ends", "one event never ends"],
)
async def test_an_upstream_that_does_not_end(start, provider, monkeypatch, rest, shortened, code):
    """Only the bound that a case is about is shortened, so that no other can come first."""
    if shortened:
        monkeypatch.setattr(*shortened, 2)
    proxy = await start(POLICY)
    provider.play(Turn("Some words here.", edit_stream=lambda events: [*events[:2], *rest]))

    reply = await proxy.ask("chat-stream")

    assert json.loads(reply.data.rpartition(b"data: ")[2])["error"]["code"] == code
    assert (await proxy.settled())["held"] == "0"


async def test_one_request_too_many_is_told_to_try_again(start, provider, monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUESTS", 20)
    proxy, release = await start(), asyncio.Event()
    provider.play(Turn("Done.", edit_stream=lambda events: [release, *events]))
    requests = asyncio.gather(*(proxy.ask("chat-stream", f"run-{n}") for n in range(20)))
    await eventually(lambda: provider.open == 20)

    refused = await proxy.ask()
    release.set()

    assert (refused.status, refused.headers["x-should-retry"], b"overloaded" in refused.data) == (503, "true", True)
    assert {reply.status for reply in (*await requests, await proxy.ask())} == {200}


async def test_a_full_disk_admits_nothing_and_loses_nothing(start, provider, tmp_path):
    proxy = await start.process(POLICY)
    before, pid = sockets(proxy), proxy.process.pid
    assert (await proxy.ask()).ok
    resource.prlimit(pid, resource.RLIMIT_FSIZE, ((tmp_path / "store.db-wal").stat().st_size + 30_000, -1))

    replies = [await proxy.ask() for _ in range(20)]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (-1, -1))

    assert (replies[-1].status, b"store_failed" in replies[-1].data) == (503, True)
    assert (await proxy.ask()).ok
    await at_rest(proxy, ["run-1"], before)
    assert (await proxy.trajectory())["steps"] == len(provider.asked)


@pytest.mark.parametrize("offset", [0, 4096], ids=["its header", "its pages"])
async def test_a_corrupt_store_is_named_and_admits_nothing(start, provider, runbrake, tmp_path, offset):
    proxy, file = await start.process(POLICY), tmp_path / "store.db"
    await proxy.ask()
    proxy.process.terminate()
    await proxy.process.wait()
    whole = file.read_bytes()
    file.write_bytes(whole[:offset] + b"\xff" * (len(whole) - offset))

    done = await asyncio.to_thread(
        runbrake, "serve", *proxy.arguments, "--store", start.store, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"
    )

    assert (done.returncode, f"cannot use {file}" in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("jump", [86_400, -86_400], ids=["forward", "back"])
async def test_a_clock_that_jumps_during_a_call_loses_no_cost_and_sticks_no_hold(
    start, provider, monkeypatch, clock, jump
):
    release, swept_at, sweep = asyncio.Event(), [], Upkeep.sweep

    async def noting_the_time(upkeep):
        began = clock()
        is_behind = await sweep(upkeep)
        swept_at.append(began)
        return is_behind

    monkeypatch.setattr(Upkeep, "sweep", noting_the_time)
    proxy = await start(POLICY, budgets={"all": {"cost": 1000, "per": "month"}})
    provider.play(Turn("Done.", edit_stream=lambda events: [events[0], release, *events[1:]]), Turn("Done."))
    request = asyncio.create_task(proxy.ask("chat-stream"))
    await eventually(lambda: provider.open)

    clock.advance(jump)
    await eventually(lambda: clock() in swept_at)
    release.set()

    assert ((await request).data.endswith(b"[DONE]\n\n"), (await proxy.ask()).status) == (True, 200)
    run = await proxy.settled()
    assert (float(run["cost"]), run["held"], run["steps"]) == (float(provider.bill), "0", 2)
    assert [row["steps"] for row in (await proxy.api("trajectories"))["trajectories"]] == [2]
