"""How a request names its parent, and which parents a trajectory cannot have."""

import asyncio

import pytest
from aiohttp import web

from runbrake.core import trees
from tests.core.test_trees import CHAT, PARENT, as_a_child, as_the_root, limited, outcome
from tests.support.provider import Turn, asks, call
from tests.support.proxy import request_body

BODY = request_body("chat")
OPENCODE = {"x-opencode-session-id": "ses_2", "x-opencode-parent-session-id": "ses_1"}


@pytest.mark.parametrize(
    ("prefix", "headers", "child", "parent"),
    [
        ("/t/c/parent/job%207%2Fa", {}, "c", "job 7/a"),
        ("/t/c/parent/p", {PARENT.lower(): "q"}, "c", "q"),
        ("", OPENCODE, "ses_2", "ses_1"),
        ("", OPENCODE | {PARENT: "p"}, "ses_2", "p"),
        ("/t/c", OPENCODE, "c", None),
        ("/t/c/parent/c", {}, "c", None),
        ("/t/c", {PARENT: ""}, "c", None),
    ],
    ids=["path", "header before path", "opencode", "header before opencode", "opencode and an id", "itself", "empty"],
)
async def test_the_parent_is_the_first_that_the_request_names(start, provider, prefix, headers, child, parent):
    proxy = await start()

    assert (await proxy.post(prefix + CHAT, None, headers, json=BODY)).status == 200

    run = await proxy.trajectory(child)
    assert (run["parent"], run["children"]) == (parent, [])
    assert PARENT not in provider.asked[0].request.headers


async def test_the_header_can_be_renamed(start, provider):
    proxy = await start(trajectories={"parent_header": "X-Job"})

    await proxy.ask(headers={"x-job": "p", PARENT: "q"})

    assert (await proxy.trajectory())["parent"] == "p"
    assert "X-Job" not in provider.asked[0].request.headers


async def test_a_child_with_no_id_is_inferred_and_bound(start, provider):
    proxy = await start(policies=limited(cost="0.05"))
    await as_the_root(proxy)
    provider.play(asks(call("read")), Turn("Done.", output=3000))

    await proxy.agent("chat", None, extra_headers={PARENT: "root"}).run()

    root = await proxy.trajectory("root")
    assert [child["steps"] for child in root["child_trees"].values()] == [2]
    assert outcome(await as_a_child(proxy, None)) == "cost_limit"


async def test_an_upstream_that_is_called_parent_keeps_its_paths(start, partner):
    proxy = await start(upstreams={"parent": {"kind": "http", "url": partner.url}})

    assert (await proxy.post("/t/c/parent/v1/openai/list", None)).status == 200

    assert [request.path for request in partner.requests] == ["/v1/openai/list"]
    assert (await proxy.trajectory("c"))["parent"] is None


async def test_a_redirect_keeps_the_parent_in_the_path(start, partner):
    async def answer(_):
        return web.Response(status=307, headers={"Location": "/v2/quote"})

    partner.answer = answer

    reply = await (await start()).post("/t/c/parent/p/partner/v1/quote", None)

    assert reply.headers["Location"] == "/t/c/parent/p/partner/v2/quote"


async def test_a_parent_that_cannot_be_gets_a_400_that_says_why_and_changes_nothing(start, provider, monkeypatch):
    monkeypatch.setattr(trees, "MAX_CHILDREN", 2)
    proxy = await start()
    for depth in range(trees.MAX_ANCESTORS):
        await as_a_child(proxy, f"g{depth + 1}", f"g{depth}")
    await as_a_child(proxy, "second", "g0")
    asked = len(provider.asked)

    for child, parent, why in [
        ("c", "x" * 201, "the parent's id will not do"),
        ("g2", "g0", "has the parent 'g1', which cannot change to 'g0'"),
        ("g0", "g3", "cannot have the parent 'g3', which descends from it"),
        ("g9", "g8", "has more than 8 ancestors"),
        ("third", "g0", "has 2 children, which is the most"),
    ]:
        reply = await as_a_child(proxy, child, parent)
        assert (reply.status, why in (await reply.json())["error"]["message"]) == (400, True), why

    assert len(provider.asked) == asked
    assert [outcome(await proxy.ask("chat", name)) for name in ("g0", "g2", "g8")] == [200] * 3
    assert (await proxy.trajectory("g0"))["tree"]["steps"] == len(provider.asked)


async def test_trajectories_that_name_each_other_at_once_do_not_hang(fleet):
    replicas = await fleet()
    ring = [("a", "b"), ("b", "c"), ("c", "a"), ("x", "y"), ("y", "x")]

    replies = await asyncio.gather(*(as_a_child(replicas[pair[0] == "c"], *pair) for pair in ring))

    assert {reply.status for reply in replies} <= {200, 400}
    assert all(any(b"descends from it" in reply.data for reply in part) for part in (replies[:3], replies[3:]))
