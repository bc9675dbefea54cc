"""Memory, and the waits of other runs, under large bodies and under work that outlives its request."""

import asyncio
import gzip
import io
import json
from collections import Counter

import aiohttp
import pytest
from aiohttp import web

from bench.contenders import cpu_seconds, mebibytes
from tests.soak.conftest import each, sized
from tests.support.proxy import KEY

pytestmark = pytest.mark.soak
MOST_MIB = 250
SIZE = 30_000_000
POLICY = """
loops: {no_progress: balanced, identical: {refuse_at: 30}}
results: {max_bytes: 2000, cut_stack_traces: true}
rules: [{name: no-etc, tool: "*", when: {path: "/etc/*"}, calls: 0}]
"""
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def repeated(item, size=SIZE):
    return b"[%s]" % b",".join([item] * (size // (len(item) + 1)))


def rows(size=SIZE):
    return repeated(b'{"id":1,"tags":["a"],"ok":true}', size)


def wide():
    return b"{%s}" % b",".join(b'"%d":1' % number for number in range(SIZE // 12))


def text():
    return '"\N{ROCKET}%s"'.encode() % (b"word, " * (SIZE // 6))


def arguments(data):
    return b'{"data":%s,"path":"/tmp/a"}' % data


def call(data, number=1):
    params = b'{"name":"save","arguments":%s}' % arguments(data)
    return b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%s}' % (number, params)


def result(content=b'[{"type":"text","text":"ok"}]', structured=b"{}"):
    return b'{"jsonrpc":"2.0","id":1,"result":{"content":%s,"structuredContent":%s}}' % (content, structured)


def as_content(data):
    return b'[{"type":"text","text":%s}]' % json.dumps(data.decode()).encode()


def only_in_full(name, make):
    """The short soak has one case of each kind."""
    return sized({}, {name: make})


class Tool:
    reply = result()
    is_a_stream = False
    received = 0

    async def handle(self, request):
        while chunk := await request.content.readany():
            self.received += len(chunk)
        if self.is_a_stream:
            return web.Response(body=io.BytesIO(b"data: %s\n\n" % self.reply), content_type="text/event-stream")
        return web.Response(body=io.BytesIO(self.reply), content_type="application/json")


@pytest.fixture
async def tool(start, aiohttp_server):
    tool, app = Tool(), web.Application(handler_args={"auto_decompress": False})
    app.router.add_post("/{rest:.*}", tool.handle)
    url = str((await aiohttp_server(app)).make_url(""))
    start.upstreams |= {"web": {"kind": "http", "url": url}, "docs": {"kind": "mcp", "url": url}}
    return tool


async def beside_a_small_run(proxy, path, body, headers=None, count=1):
    """Send so many at once, check the bounds, and return the statuses."""

    async def send(number):
        try:
            reply = await proxy.post(
                path, f"large-{number}", {"Authorization": KEY} | (headers or {}), data=io.BytesIO(body)
            )
        except aiohttp.ClientError:
            return "closed"
        return reply.status

    await proxy.ask()
    large = asyncio.gather(*map(send, range(count)))
    waits = []
    while not large.done():
        # A wait is counted in the sidecar's own CPU time, so that a busy machine does not add to it.
        began = cpu_seconds(proxy.process.pid)
        assert (await proxy.ask(trajectory=f"small-{len(waits)}")).ok
        waits.append(cpu_seconds(proxy.process.pid) - began)
    statuses, peak = Counter(await large), mebibytes(proxy.process.pid, "VmHWM")
    print(f"\n{dict(statuses)}: {peak:.0f} MiB at the peak, and another run waited through {max(waits):.2f} s")
    assert not [line for line in proxy.lines if "internal_error" in line]
    assert peak <= MOST_MIB
    assert max(waits) <= 1
    return statuses


REQUESTS = {
    "http rows": lambda: ("/web/save", arguments(rows())),
    "mcp rows": lambda: ("/docs", call(rows())),
    **only_in_full("http numbers", lambda: ("/web/save", arguments(repeated(b"1")))),
    **only_in_full("http text", lambda: ("/web/save", arguments(text()))),
    **only_in_full("mcp text", lambda: ("/docs", call(text()))),
    **only_in_full("batch", lambda: ("/docs", b"[%s,%s]" % (call(rows(SIZE // 2), 1), call(rows(SIZE // 2), 2)))),
    **only_in_full("mcp deep", lambda: ("/docs", call(repeated(b"[" * 200 + b"]" * 200)))),
    **only_in_full("form", lambda: ("/web/save", b"path=a&data=" + b"%41" * (SIZE // 3), FORM)),
    **only_in_full("gzip", lambda: ("/docs", gzip.compress(call(rows(2 * SIZE)), 1), {"Content-Encoding": "gzip"})),
}
UNREADABLE = {
    "http wide": lambda: ("/web/save", wide()),
    **only_in_full("mcp wide", lambda: ("/docs", call(wide()))),
    **only_in_full("many fields", lambda: ("/web/save", b"a=1&" * (SIZE // 4), FORM)),
    **only_in_full("binary", lambda: ("/web/save", b"\xff\x00" * (SIZE // 2))),
}
RESULTS = {
    "structured rows": lambda: result(structured=b'{"rows":%s}' % rows()),
    **only_in_full("rows as text", lambda: result(as_content(rows(SIZE * 3 // 4)))),
    **only_in_full("lines", lambda: result(as_content(b"a\n" * (SIZE // 3)))),
    **only_in_full("parts", lambda: result(repeated(b'{"type":"text","text":"a"}'))),
}


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_large_request_to_a_tool_is_served(start, tool, name):
    path, body, *headers = REQUESTS[name]()

    statuses = await beside_a_small_run(await start.process(POLICY), path, body, *headers)

    assert (statuses, tool.received) == ({200: 1}, len(body))


@pytest.mark.parametrize("name", UNREADABLE)
async def test_one_that_no_rule_could_read_is_served_where_there_is_no_rule(start, tool, name):
    path, body, *headers = UNREADABLE[name]()

    statuses = await beside_a_small_run(await start.process("loops: {no_progress: balanced}"), path, body, *headers)

    assert (statuses, tool.received) == ({200: 1}, len(body))


@pytest.mark.parametrize(("size", "count"), sized([(SIZE, 5)], [(SIZE, 5), (1_200_000, 40)]))
async def test_several_large_requests_at_once_are_served_or_told_to_try_again(start, tool, size, count):
    statuses = await beside_a_small_run(await start.process(POLICY), "/docs", call(rows(size)), count=count)

    assert statuses[200] >= 2
    assert statuses.keys() <= {200, 503, "closed"}


@pytest.mark.parametrize("is_a_stream", [False, True], ids=["json", "sse"])
@pytest.mark.parametrize("name", RESULTS)
async def test_several_large_results_at_once_are_all_served(start, tool, name, is_a_stream):
    tool.reply, tool.is_a_stream = RESULTS[name](), is_a_stream

    assert await beside_a_small_run(await start.process(POLICY), "/docs", call(b"1"), count=4) == {200: 4}


def history(data, count=1):
    """So many Anthropic turns, each with this data as its call's arguments."""
    use = b'{"role":"assistant","content":[{"type":"tool_use","id":"t%d","name":"save","input":%s}]}'
    answer = b'{"role":"user","content":[{"type":"tool_result","tool_use_id":"t%d","content":"ok"}]}'
    return [message for number in range(count) for message in (use % (number, arguments(data)), answer % number)]


def to_a_model(*messages, field=b'"extra":1'):
    listed = b",".join([b'{"role":"user","content":"Go."}', *messages])
    return b'{"model":"test-model","max_tokens":9,%s,"messages":[%s]}' % (field, listed)


def said(data):
    return b'{"role":"user","content":%s}' % json.dumps(data.decode()).encode()


def from_a_model(data):
    use = b'{"type":"tool_use","id":"t","name":"save","input":%s}' % arguments(data)
    return b'{"type":"message","role":"assistant","content":[%s],"usage":{"input_tokens":9}}' % use


MODEL_REQUESTS = {
    "arguments": lambda: (to_a_model(*history(rows())), 413),
    **only_in_full("within the bound", lambda: (to_a_model(*history(rows(1_000_000))), 200)),
    **only_in_full("many turns", lambda: (to_a_model(*history(rows(SIZE // 40), 40)), 413)),
    **only_in_full("many messages", lambda: (to_a_model(*[b'{"role":"user"}'] * (SIZE // 16)), 413)),
    **only_in_full("fewer than a memo takes", lambda: (to_a_model(*[b"{}"] * (SIZE // 9)), 413)),
    **only_in_full("NaN", lambda: (to_a_model(*history(rows()), field=b'"extra":NaN'), 400)),
    **only_in_full("metadata", lambda: (to_a_model(field=b'"metadata":{"rows":%s}' % rows()), 413)),
    **only_in_full("an unread field", lambda: (to_a_model(field=b'"rows":%s' % rows()), 200)),
    **only_in_full("rows as text", lambda: (to_a_model(said(rows(SIZE * 3 // 4))), 200)),
}


@pytest.fixture
def model(start, tool):
    start.upstreams["anthropic"]["url"] = start.upstreams["web"]["url"]
    tool.reply = from_a_model(b"1")
    return tool


@pytest.mark.parametrize("name", MODEL_REQUESTS)
async def test_a_large_request_to_a_model_is_served_or_refused(start, model, name):
    body, status = MODEL_REQUESTS[name]()

    assert await beside_a_small_run(await start.process(POLICY), "/anthropic/v1/messages", body) == {status: 1}


async def test_several_replies_with_large_arguments_at_once_are_refused(start, model):
    model.reply = from_a_model(rows())

    assert await beside_a_small_run(await start.process(POLICY), "/anthropic/v1/messages", to_a_model(), count=6) == {
        502: 6
    }


async def test_critics_in_shadow_mode_that_never_answer(start, aiohttp_server):
    total, never = sized(150, 400), asyncio.Event()

    async def handle(request):
        if b"You are the critic" in await request.content.read():
            await never.wait()
        message = {"role": "assistant", "content": "Done."}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    app = web.Application()
    app.router.add_post("/{rest:.*}", handle)
    start.upstreams["openai"]["url"] = str((await aiohttp_server(app)).make_url(""))
    proxy = await start.process("{mode: shadow, critique: {bar: It is true., timeout: 10m}}")

    async def run(number):
        assert b"Done." in (await proxy.ask(trajectory=f"run-{number}", prompt="word " * 80_000)).data

    await each(run, range(total), 4)

    peak, skipped = mebibytes(proxy.process.pid, "VmHWM"), len(proxy.logged("critique_skipped"))
    never.set()
    print(f"\n{total} runs of 400 KB: {peak:.0f} MiB at the peak, and {skipped} reviews skipped")
    assert peak <= MOST_MIB
    assert 0 < skipped < total
