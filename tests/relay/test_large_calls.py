"""Calls and results that are too large to parse whole. Their memory and time are in tests/soak."""

import asyncio
import io
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from runbrake.core.faults import Cause, Fault
from runbrake.formats import bulk, large_arguments
from runbrake.formats.documents import canonical, dumps
from runbrake.formats.mcp import messages as mcp
from runbrake.relay.upstream import room
from tests.support import critic
from tests.support.long_runs import LongRun, calls, every_format
from tests.support.parsers import FORMATS
from tests.support.provider import Call, Turn
from tests.support.proxy import eventually

MANY = [1] * (bulk.MAX_VALUES + 1)
BAN = 'rules: [{name: no-etc, tool: "*", when: {"%s": "*/etc/*"}, calls: 0}]'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(autouse=True)
def docs(start, partner):
    start.upstreams["docs"] = {"kind": "mcp", "url": partner.url}


def call(arguments, number=1, name="save"):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"arguments": arguments, "name": name}}


async def save(proxy, kind, arguments):
    if kind == "mcp":
        return await proxy.post("/docs", data=dumps(call(arguments)))
    return await proxy.post("/partner/save", data=dumps(arguments))


def answer_with(partner, make_result):
    async def answer(_):
        body = dumps({"jsonrpc": "2.0", "result": make_result(), "id": 1})
        return web.Response(body=io.BytesIO(body), content_type="application/json")

    partner.answer = answer


@pytest.mark.parametrize("kind", ["http", "mcp"])
async def test_large_arguments_pass_no_ban_and_meet_none_that_is_not_theirs(start, partner, kind):
    proxy = await start(BAN % "path")

    await save(proxy, kind, {"rows": MANY, "path": "/etc/passwd"})
    await save(proxy, kind, {"path": [*MANY, "/etc/passwd"]})
    assert partner.requests == []

    await save(proxy, kind, {"rows": MANY, "path": "/tmp/a"})
    assert len(partner.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["http", "mcp"])
@pytest.mark.parametrize("expression", ["file", "file.path", "values(@)"])
async def test_a_ban_holds_wherever_in_large_arguments_its_value_is(start, partner, kind, expression):
    proxy = await start(BAN % expression)
    wide = {str(number): 1 for number in range(bulk.MAX_VALUES)}

    for arguments in ({"file": {"rows": MANY, "path": "/etc/a"}}, {"file": wide | {"path": "/etc/a"}}):
        assert b"budget_exceeded" in (await save(proxy, kind, arguments)).data
    await save(proxy, kind, wide | {"file": {"path": "/etc/a"}})

    assert partner.requests == []


async def test_a_large_form_is_judged_by_its_small_fields(start, partner):
    proxy, padding = await start(BAN % "path"), "%41" * bulk.MAX_VALUES

    for body in (f"data={padding}&p%61th=%2Fetc/a", f"path={padding}/etc/a", f"data={padding}&path=/tmp/a"):
        await proxy.post("/partner/save", headers=FORM, data=body)

    assert [await request.text() for request in partner.requests] == [f"data={padding}&path=/tmp/a"]


@pytest.mark.parametrize("kind", ["http", "mcp"])
async def test_a_large_call_is_a_repeat_only_if_all_of_it_is_the_same(start, partner, kind):
    proxy = await start("loops: {identical: {refuse_at: 2}}")
    answer_with(partner, lambda: {"content": []})

    for middle in (2, 2, 3):
        reply = await save(proxy, kind, {"rows": [*MANY, middle, *MANY[:500]]})

    assert len(partner.requests) == 2
    assert b"repeated_call" not in reply.data


@pytest.mark.parametrize("kind", ["http", "mcp"])
async def test_nobody_is_asked_to_approve_what_cannot_be_shown(start, partner, kind):
    proxy = await start('rules: [{name: ask, tool: "*", approve: true}]')

    reply = await save(proxy, kind, {"data": {"rows": MANY}})

    assert b"can be shown" in reply.data
    assert partner.requests == []


async def test_a_large_message_cannot_hide_what_it_calls(start, partner):
    proxy = await start("tools: {drop: {calls: 0}}")
    padded = call({}, name="drop")
    padded["params"] |= {str(number): 1 for number in range(bulk.MAX_VALUES)}
    twice = dumps(call({"rows": MANY}, name="drop")).replace(b'"name":"drop"', b'"name":"drop","name":"save"')

    assert (await proxy.post("/docs", data=io.BytesIO(dumps(padded)))).status == 413
    assert (await proxy.post("/docs", data=twice)).status == 400
    assert partner.requests == []


async def test_the_rest_of_a_large_batch_goes_on_as_it_came(start, partner):
    proxy = await start("tools: {drop: {calls: 0}}")

    await proxy.post("/docs", data=dumps([call({}, 1, "drop"), call({"rows": MANY}, 2)]))

    assert await partner.requests[0].read() == dumps([call({"rows": MANY}, 2)])


async def test_a_large_result_is_charged_and_cut_and_its_data_stays(start, partner, logged):
    proxy = await start("results: {max_bytes: 1000, cut_stack_traces: true}")
    content = [{"type": "text", "text": json.dumps(MANY)}]
    answer_with(partner, lambda: {"content": content, "structuredContent": MANY, "_meta": {mcp.COST_KEY: "0.25"}})

    result = json.loads((await save(proxy, "mcp", {})).data)["result"]

    assert len(result["content"][0]["text"]) <= 1000
    assert result["structuredContent"] == MANY
    assert (await proxy.trajectory())["cost"] == "0.25"
    assert len(logged("result_too_large_to_clean")) == 1


async def test_a_large_reply_waits_for_room_but_the_oldest_never_does():
    replies = room.Room()
    with room.Share(replies) as younger:
        with room.Share(replies) as oldest:
            await oldest.hold(2 * room.SMALL_REPLY_BYTES)
            waiting = asyncio.create_task(younger.hold(room.ALL_REPLIES_BYTES + 1))
            await asyncio.sleep(0)
            await oldest.hold(4 * room.ALL_REPLIES_BYTES)
            assert not waiting.done()
        await waiting
    assert replies.shares == {}


@pytest.mark.slow
@given(DOCUMENTS)
def test_skimming_changes_no_fingerprint_of_what_is_within_its_bounds(document):
    assert canonical(bulk.summarised(bulk.skim(dumps([document])))) == canonical([document])


def test_commas_in_text_are_no_values():
    assert not bulk.is_large(dumps({"code": '\\", [{' * bulk.MAX_VALUES}))
    assert bulk.is_large(json.dumps(['"', *MANY]).encode("utf-16"))


@pytest.mark.parametrize("piece", [1, 2, 3, 7])
def test_values_are_counted_wherever_a_piece_ends(monkeypatch, piece):
    monkeypatch.setattr(bulk, "_PIECE_BYTES", piece)

    assert bulk.count_values(dumps(["\\", '\\",', {'"[': "\n,\\\\"}, "", 1]), 99) == 6


@every_format
def test_too_many_values_in_a_models_request_are_refused_by_their_place(monkeypatch, name):
    monkeypatch.setattr(bulk, "MAX_MODEL_VALUES", 200)
    run = LongRun(name, "{}")
    run.imagine(calls("read"), "text, " * 500)
    assert run.step(calls("read"))

    run.imagine(Turn("", [Call("read", json.dumps({"rows": [1] * 200}), "call_1")]), "ok")

    with pytest.raises(Fault, match=r"at most 200 JSON values.*\[5\]`") as refusal:
        run.ask()
    assert refusal.value.cause is Cause.TOO_LARGE


def test_a_reply_is_refused_for_the_values_of_its_calls_but_not_for_others():
    many = b"[%s1]" % (b"1," * bulk.MAX_MODEL_VALUES)
    reply = b'{"content":[{"type":"tool_use","name":"save","input":{"rows":%s}}],"logprobs":%s}'

    large_arguments.check_reply(reply % (b"1", many), FORMATS["anthropic"].checked_calls)
    with pytest.raises(Fault, match="500,000 JSON values"):
        large_arguments.check_reply(reply % (many, b"1"), FORMATS["anthropic"].checked_calls)


async def test_a_review_in_shadow_mode_that_finds_no_room_is_recorded(start, provider, logged, monkeypatch):
    monkeypatch.setattr("runbrake.relay.services.MAX_OPTIONAL_CHORES", 1)
    proxy, release = await start("{mode: shadow, critique: {bar: It is true.}}"), asyncio.Event()

    async def once_released():
        await release.wait()
        return critic.PASS

    _, asked = critic.play(provider, [Turn("Done.")], [once_released])

    async def reviews(name):
        return [event for event in (await proxy.trajectory(name))["events"] if event["type"] == "critiqued"]

    for name in ("first", "second"):
        assert b"Done." in (await proxy.ask(trajectory=name)).data
    release.set()
    await eventually(lambda: reviews("first"))
    await proxy.ask(trajectory="third")

    [skipped] = await reviews("second")
    assert "not asked" in skipped["reasons"][0]
    assert logged("critique_skipped") == [{"trajectory": "second"}]
    assert (await eventually(lambda: reviews("third")))[0]["verdict"] == "pass"
    assert len(asked) == 2
