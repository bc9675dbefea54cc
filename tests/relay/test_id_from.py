"""`trajectories.id_from` names a run by what the agent already sends, and the API says how each run was named."""

import gzip
import json
from urllib.parse import quote

import pytest
from mcp import Client

from runbrake.config.load import ConfigError, load
from tests.support.agent import ERRORS
from tests.support.proxy import ALL_PATHS, request_body
from tests.support.tools import mcp_server

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
SPAN = "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"
SOURCES = {"id_from": ["traceparent", "header.X-Run-Id", "body.metadata.run_id"]}


async def named(proxy, headers=None, **fields):
    """The trajectory of one healthy request, and how the API says that it was identified."""
    reply = await proxy.ask("chat", None, headers, **fields)
    assert reply.status == 200
    name = reply.headers["X-Trajectory-Id"]
    return name, (await proxy.trajectory(quote(name, safe="")))["identified_by"]


async def test_unrelated_requests_in_one_trace_share_its_limit(start, provider, style):
    proxy = await start("limits: {steps: 2}", trajectories=SOURCES | {"missing": "reject"})

    async def ask_from_span(number):
        headers = {"traceparent": f"00-{TRACE}-{number:016x}-01"}
        options = {"http_options": {"headers": headers}} if "gemini" in style else {"extra_headers": headers}
        await proxy.agent(style, None, prompt=f"Task {number}", **options).run()

    await ask_from_span(1)
    await ask_from_span(2)
    with pytest.raises(ERRORS, match=f"step_limit.*{TRACE}"):
        await ask_from_span(3)
    assert len(provider.asked) == 2


async def test_the_order_of_the_sources(start):
    proxy = await start(trajectories=SOURCES)
    headers = {"X-Trajectory-Id": "a", "traceparent": TRACEPARENT, "x-run-id": "b", "x-opencode-session-id": "d"}
    body = {"metadata": {"run_id": "c"}}

    assert await named(proxy, headers, **body) == ("a", "header")
    del headers["X-Trajectory-Id"]
    await proxy.post("/t/in-path" + ALL_PATHS["chat"], None, headers, json=request_body("chat") | body)
    assert (await proxy.trajectory("in-path"))["identified_by"] == "path"
    assert await named(proxy, headers, **body) == (TRACE, "id_from")
    del headers["traceparent"]
    assert await named(proxy, headers, **body) == ("b", "id_from")
    assert await named(proxy, headers | {"x-run-id": ""}, **body) == ("c", "id_from")
    del headers["x-run-id"]
    assert await named(proxy, headers) == ("d", "client")
    assert (await named(proxy))[1] == "inference"
    assert await named(proxy, {"X-Trajectory-Id": "c"}) == ("c", "id_from"), "the first request decides"


async def test_no_source_is_read_unless_the_config_names_it(start):
    found = await named(await start(), {"traceparent": TRACEPARENT, "X-Run-Id": "b"}, metadata={"run_id": "c"})

    assert found[1] == "inference"


async def test_an_invalid_traceparent_gives_no_id(start):
    proxy = await start(trajectories=SOURCES)
    invalid = [
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"ff-{TRACE}-{SPAN}-01",
        f"{TRACEPARENT}-x",
        TRACE,
    ]

    for value in invalid:
        assert (await named(proxy, {"traceparent": value, "X-Run-Id": "next"}))[0] == "next"
    for value in (f"00-{TRACE}-{SPAN}-00", f"01-{TRACE}-{SPAN}-03-of-a-later-version"):
        assert (await named(proxy, {"traceparent": value}))[0] == TRACE


@pytest.mark.parametrize("wire", ALL_PATHS)
async def test_a_compressed_body_names_its_run_and_goes_upstream_as_it_came(start, provider, wire):
    proxy = await start(trajectories={"id_from": "body.labels.Run"})
    body = request_body(wire) | {"labels": {"Run": "job-7"}}

    packed = gzip.compress(json.dumps(body).encode())
    reply = await proxy.post(ALL_PATHS[wire], None, {"Content-Encoding": "gzip"}, data=packed)

    assert (reply.status, reply.headers["X-Trajectory-Id"], provider.asked[0].body) == (200, "job-7", body)


async def test_an_odd_value_gives_a_stable_id_of_its_own_or_none(start):
    proxy = await start(trajectories=SOURCES)

    async def id_of(value):
        return (await named(proxy, metadata={"run_id": value}))[0]

    odd = ["Läufer 1", "Löufer 1", "x" * 5000, "x" * 5001, "..", "two\nlines", "\ud83d", 10**250]
    ids = [await id_of(value) for value in odd]

    assert [await id_of(value) for value in odd] == ids
    assert len(set(ids)) == len(odd)
    assert ids[0].startswith("L_ufer_1-")
    assert (await named(proxy, {"X-Run-Id": "Läufer 1"}))[0] == ids[0]
    assert [await id_of(value) for value in (42, 42.0, " 42 ", 0)] == ["42", "42", "42", "0"]
    for value in ("", "  ", None, True, ["a"], {"a": 1}):
        assert (await id_of(value)).startswith("auto-")
    assert (await named(proxy, metadata="no object"))[1] == "inference"


async def test_a_body_that_cannot_be_read_is_treated_as_without_the_setting(start):
    proxy = await start(trajectories=SOURCES)

    assert (await proxy.post("/partner/v1/quote", None, data=b"\xff\x00 no JSON")).status == 200
    assert b"not a JSON object" in (await proxy.post(ALL_PATHS["chat"], None, data=b"[1]")).data
    assert (await proxy.post(ALL_PATHS["chat"], None, {"Content-Encoding": "lzma"}, data=b"{}")).status == 415


async def test_tool_endpoints_take_the_same_sources(start):
    url, ran = await start.stack.enter_async_context(mcp_server())
    upstreams = {"docs": {"kind": "mcp", "url": url}}
    proxy = await start("limits: {tool_calls: 3}", trajectories=SOURCES, upstreams=upstreams)

    await proxy.post("/partner/v1/quote", None, {"traceparent": TRACEPARENT}, json={"n": 1})
    await proxy.post("/partner/v1/quote", None, json={"metadata": {"run_id": TRACE}})
    async with Client(f"{proxy.url}/docs") as client:
        for query in ("third", "fourth"):
            await client.call_tool("search_web", {"query": query}, meta={"traceparent": TRACEPARENT})

    found = await proxy.trajectory(TRACE)
    assert (found["calls"], found["refused"], found["identified_by"], ran) == (3, 1, "id_from", ["third"])


def sources_in(folder, written):
    (folder / "c.yaml").write_text(f"trajectories:\n  id_from: {written}\npolicies: [{{name: a}}]\n")
    return load(folder / "c.yaml").config.trajectories.id_from


def test_sources_may_be_written_in_any_case_but_for_the_keys_of_a_body(tmp_path):
    written = "[TraceParent, ' Header.X-Session-ID ', BODY.metadata.runId, body.prompt_cache_key]"

    assert sources_in(tmp_path, written) == (
        *("traceparent", "header.x-session-id"),
        *("body.metadata.runId", "body.prompt_cache_key"),
    )


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("header.Authorization", "may hold a credential"),
        ("header.X-Goog-Api-Key", "may hold a credential"),
        ("header.Cookie", "may hold a credential"),
        ("header.Cf-Access-Jwt-Assertion", "may hold a credential"),
        ("body.auth.id", "may hold a credential"),
        ("X-Run-Id", "is not traceparent, header.NAME or body.KEY"),
        ("body", "is not traceparent, header.NAME or body.KEY"),
        ("body.a..b", "is not a path of keys"),
        ("body.messages[0].id", "is not a path of keys"),
        ("header.X Run", "does not end in the name of one header"),
        ("header.traceparent", "differs in each request"),
    ],
)
def test_a_source_that_cannot_work_or_would_store_a_credential_does_not_load(tmp_path, source, problem):
    with pytest.raises(ConfigError, match=f"c.yaml:2: .*{problem}"):
        sources_in(tmp_path, json.dumps([source]))
