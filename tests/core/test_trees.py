"""An ancestor's ceilings, duration and stop bind the whole tree below it."""

import asyncio
from decimal import Decimal

import pytest

from tests.support.agent import ERRORS, stop_in
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually, request_body

PARENT = "X-Parent-Trajectory-Id"
AS_THE_ROOT = {"X-Role": "root"}
CHAT = "/openai/v1/chat/completions"


def policies(root=None, child=None):
    return [
        {"name": "root", "match": {"headers": AS_THE_ROOT}, **(root or {})},
        {"name": "child", **(child or {})},
    ]


def limited(**limits):
    return policies({"limits": limits})


async def as_the_root(proxy, **fields):
    return await proxy.ask("chat", "root", AS_THE_ROOT, **fields)


async def as_a_child(proxy, child="child", parent="root", **fields):
    return await proxy.ask("chat", child, {PARENT: parent}, **fields)


def outcome(reply):
    return reply.headers.get("X-Runbrake-Outcome", reply.status)


async def test_ten_parallel_children_on_two_replicas_never_pass_their_parents_cost(fleet, provider):
    replicas = await fleet(policies=limited(cost="0.50"))
    await as_the_root(replicas[0])

    async def script(asked):
        await eventually(lambda: len(provider.asked) > 10)
        return asks(call("read", page=asked.turns), output=1000)

    async def run(number):
        agent = replicas[number % 2].agent("chat", f"child-{number}/parent/root", max_tokens=1200)
        with pytest.raises(ERRORS, match=r"cost_limit.*the tree of its ancestor 'root' has spent .* of 0.5") as stop:
            await agent.run()
        return stop_in(stop.value)

    provider.script = script
    stops = await asyncio.gather(*map(run, range(10)))

    assert Decimal("0.49") < provider.bill <= Decimal("0.50")
    assert {(stop["policy"], stop["ancestor"], stop["limit"]) for stop in stops} == {("child", "root", "0.5")}
    root = await replicas[1].trajectory("root")
    assert (root["steps"], root["parent"], sorted(root["children"])) == (1, None, [f"child-{n}" for n in range(10)])
    assert (root["tree"]["steps"], Decimal(root["tree"]["cost"])) == (len(provider.asked), provider.bill)
    child = await replicas[0].trajectory("child-3")
    assert (child["parent"], child["outcome"], child["tree"]) == ("root", "cost_limit", root["child_trees"]["child-3"])


async def test_three_generations_at_once_never_pass_the_roots_tokens(fleet, provider):
    replicas = await fleet(policies=limited(tokens=10_000))
    await as_the_root(replicas[0])
    for name in ("a", "b"):
        await as_a_child(replicas[1], name)
    provider.play(Turn("Done.", output=900))
    # Each of the children and grandchildren is served by both replicas.
    family = [("root", "root"), ("a", "root"), ("a1", "a"), ("a2", "a"), ("b1", "b")] * 4

    replies = await asyncio.gather(
        *(as_a_child(replicas[n % 2], *pair, prompt=f"task {n}", max_tokens=900) for n, pair in enumerate(family))
    )

    assert 9000 < provider.input + provider.output <= 10_000
    assert set(map(outcome, replies)) == {200, "token_limit"}
    root = await replicas[0].trajectory("root")
    assert (root["children"], Decimal(root["tree"]["cost"])) == (["a", "b"], provider.bill)


async def test_a_middle_ancestor_binds_only_its_own_branch(start, provider):
    proxy = await start(policies=policies({"limits": {"cost": 1}}, {"limits": {"cost": "0.02"}}))
    await as_the_root(proxy)
    await as_a_child(proxy, "middle")
    provider.play(Turn("Done.", output=1000))

    replies = [await as_a_child(proxy, name, "middle") for name in ("first", "second")]

    assert list(map(outcome, replies)) == [200, "cost_limit"]
    assert b"its ancestor 'middle'" in replies[1].data
    assert outcome(await as_a_child(proxy, "other")) == 200


async def test_a_childs_spend_stops_its_parent_and_its_tools_count(start, provider, partner):
    tools = {"tools": {"call_external_api": {"price": "0.04"}}}
    proxy = await start(policies=policies({"limits": {"cost": "0.10"}}, tools))
    await as_the_root(proxy)

    replies = await asyncio.gather(*(proxy.post("/partner/v1/quote", f"c{n}", {PARENT: "root"}) for n in range(5)))

    assert len(partner.requests) == 2
    assert sum(b"the budget of the parent task 'root' does not cover it" in reply.data for reply in replies) == 3
    provider.play(Turn("Done.", output=5000))
    assert b"its tree has spent" in (await as_the_root(proxy)).data
    assert provider.bill <= Decimal("0.02")


async def test_children_leave_room_for_their_parents_wrap_up_and_get_none(start, provider):
    proxy = await start(policies=policies({"limits": {"cost": "0.10"}, "on_limit": "wrap_up"}, {"on_limit": "wrap_up"}))
    await as_the_root(proxy)
    provider.play(Turn("A long answer", output=50_000), Turn("I was stopped."))

    # The root asks for more than the child's hold can have left over.
    child, root = await as_a_child(proxy), await as_the_root(proxy, prompt="Go on. " * 80)

    assert [(reply.status, outcome(reply)) for reply in (child, root)] == [(400, "cost_limit"), (200, "cost_limit")]
    assert provider.bill <= Decimal("0.10")


async def test_a_child_keeps_its_own_policy_and_labels_where_the_config_lacks_its_parents(start, provider):
    parents = await start(policies=[{"name": "lead", "limits": {"cost": "0.02"}}], flags={"labels": {"team": "a"}})
    childs = await start(policies=[{"name": "worker", "limits": {"steps": 1}}], flags={"labels": {"team": "b"}})
    await as_the_root(parents)
    provider.play(Turn("Done.", output=1000))

    replies = [await as_a_child(childs, name) for name in ("first", "first", "second")]

    assert list(map(outcome, replies)) == [200, "step_limit", "cost_limit"]
    first = await parents.trajectory("first")
    assert (first["policy"], first["labels"], first["steps"]) == ("worker", {"team": "b"}, 1)
    rows = (await childs.api("spend?by=team"))["rows"]
    assert sum(row["calls"] for row in rows if row["by"] == {"team": "b"}) == 2


async def test_a_model_with_no_price_and_an_unmetered_route_do_not_get_round_a_parents_cost(start, provider):
    proxy = await start(policies=limited(cost=1))
    await as_the_root(proxy)

    unpriced = await as_a_child(proxy, model="unheard-of")
    unmetered = await proxy.post("/openai/v1/images/generations", "child", {PARENT: "root"}, json={})

    assert (b"unpriced_model" in unpriced.data, b"unenforceable" in unmetered.data) == (True, True)
    assert (len(provider.asked), provider.other) == (1, [])


# Stops and time


async def test_a_parents_stop_stops_the_tree_until_it_is_resumed(start, provider, partner):
    proxy = await start(policies=limited(steps=1))
    await as_the_root(proxy)
    await as_a_child(proxy)
    assert outcome(await as_the_root(proxy)) == "step_limit"

    replies = [
        await as_a_child(proxy, "grandchild", "child"),
        await proxy.ask("chat", "child"),
        await proxy.post("/partner/v1/quote", "child"),
    ]

    assert list(map(outcome, replies)) == ["step_limit"] * 3
    assert all(b"its ancestor 'root' is stopped: it has used 1 of 1 steps" in reply.data for reply in replies)
    assert (len(provider.asked), partner.requests) == (2, [])
    await proxy.act("resume", "root")
    assert [outcome(await proxy.ask("chat", name)) for name in ("grandchild", "child")] == [200, 200]
    assert (await proxy.trajectory("child"))["outcome"] == "completed"


async def test_an_operators_stop_cuts_the_calls_of_descendants_on_another_replica(fleet, provider, partner):
    first, second = await fleet()
    await as_the_root(first)
    await as_a_child(first)
    provider.script = partner.answer = lambda _: asyncio.sleep(60)
    calls = asyncio.gather(
        as_a_child(first, "grandchild", "child"), first.post("/partner/v1/quote", "child", {PARENT: "root"})
    )
    await eventually(lambda: provider.open and partner.requests)

    await second.act("stop", "root", json={"note": "too dear"})

    assert [(outcome(reply), b"too dear" in reply.data) for reply in await calls] == [("killed", True)] * 2
    assert (await second.trajectory("grandchild"))["outcome"] == "killed"


async def test_a_child_that_an_operator_has_stopped_stays_stopped_when_its_parent_resumes(start):
    proxy = await start()
    await as_the_root(proxy)
    await proxy.act("stop", "root")
    await as_a_child(proxy)

    await proxy.act("stop", "child")
    await proxy.act("resume", "root")

    assert [outcome(await proxy.ask("chat", name)) for name in ("root", "child")] == [200, "killed"]


async def test_a_parents_duration_cuts_a_childs_call_and_stops_a_new_child(start, provider, clock):
    proxy = await start(policies=limited(duration="20s"), trajectories={"lease": "10m"})
    await as_the_root(proxy)
    clock.advance(15)
    has_come = asyncio.Event()
    provider.script = lambda _: has_come.set() or asyncio.sleep(60)
    in_flight = asyncio.create_task(as_a_child(proxy))
    await has_come.wait()

    clock.advance_with_timers(5)

    replies = [await in_flight, await as_a_child(proxy, "late")]
    assert list(map(outcome, replies)) == ["time_limit"] * 2
    assert all(b"its ancestor 'root' has run for 20 s of 20 s" in reply.data for reply in replies)


@pytest.mark.parametrize("by", ["a turn", "an operator"])
async def test_a_fresh_start_of_the_parent_is_one_for_its_tree_and_that_of_a_child_is_not(start, provider, by):
    proxy = await start(policies=policies({"limits": {"cost": "0.02"}, "scope": "turn"}, {"scope": "turn"}))
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=1000))
    assert [outcome(await as_a_child(proxy, prompt=f"turn {n}")) for n in range(3)] == [200, *["cost_limit"] * 2]

    if by == "a turn":
        await as_the_root(proxy, prompt="And now?", max_tokens=20)
    else:
        await proxy.act("stop", "root")
        await proxy.act("resume", "root")

    assert [outcome(await as_a_child(proxy, prompt=f"later {n}")) for n in range(2)] == [200, "cost_limit"]
    assert Decimal((await proxy.trajectory("root"))["tree"]["cost"]) == provider.bill


async def test_a_parent_that_waits_for_its_children_is_not_idle(start, clock):
    proxy = await start(trajectories={"idle": "1m"})
    await as_the_root(proxy)
    await proxy.ask("chat", "alone")
    clock.advance(50)
    await as_a_child(proxy)

    clock.advance(50)

    async def is_closed():
        return (await proxy.trajectory("alone"))["closed"]

    await eventually(is_closed)
    assert not (await proxy.trajectory("root"))["closed"]


# The parent's policy


async def test_a_parent_in_shadow_mode_binds_nothing_and_says_what_it_would_have_done(start, provider):
    proxy = await start(policies=policies({"limits": {"cost": "0.02"}, "mode": "shadow"}))
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=1000))

    assert [outcome(await as_a_child(proxy, name)) for name in "abc"] == [200] * 3

    assert [(await proxy.trajectory(name))["shadow_outcome"] for name in "abc"] == [None, "cost_limit", "cost_limit"]


async def test_a_child_in_shadow_mode_is_still_bound_by_its_parent(start, provider):
    proxy = await start(policies=policies({"limits": {"cost": "0.02"}}, {"mode": "shadow"}))
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=1000))

    assert [outcome(await as_a_child(proxy, name)) for name in "ab"] == [200, "cost_limit"]


async def test_changed_limits_bind_the_tree_from_the_parents_next_request(start, provider):
    before = await start(policies=limited(cost=1))
    after = await start(policies=limited(cost="0.02"))
    await as_the_root(before)
    await as_the_root(after)
    provider.play(Turn("Done.", output=1000))

    assert [outcome(await as_a_child(before, name)) for name in "ab"] == [200, "cost_limit"]


async def test_a_parent_that_has_made_no_call_can_be_shown_and_stopped_and_binds_once_it_has(start, provider, logged):
    proxy = await start(policies=limited(cost="0.02"))
    provider.play(Turn("Done.", output=1000))
    assert [outcome(await as_a_child(proxy, name)) for name in "ab"] == [200, 200]

    root = await proxy.act("stop", "root")

    assert (root["children"], Decimal(root["tree"]["cost"]), root["policy"]) == (["a", "b"], provider.bill, "")
    assert [line["parent"] for line in logged("parent_without_policy")] == ["root"]
    assert outcome(await as_a_child(proxy, "c")) == "killed"
    await proxy.act("resume", "root")
    await as_a_child(proxy, "c")
    assert outcome(await as_the_root(proxy)) == "cost_limit"


async def test_a_trajectory_that_names_its_parent_late_brings_its_whole_branch(start, provider):
    proxy = await start(policies=limited(cost="0.02"))
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=2000))
    await as_a_child(proxy, "grandchild", "child")

    assert outcome(await as_a_child(proxy)) == "cost_limit"

    assert outcome(await proxy.ask("chat", "grandchild")) == "cost_limit"
    assert Decimal((await proxy.trajectory("root"))["tree"]["cost"]) == provider.bill


async def test_a_trajectory_with_no_tree_is_a_tree_of_one(start):
    proxy = await start("limits: {cost: 1}")
    await proxy.post(CHAT, json=request_body("chat"))

    run = await proxy.trajectory()

    assert (run["parent"], run["children"], run["tree"]) == (None, [], {"steps": 1, "cost": run["cost"]})
