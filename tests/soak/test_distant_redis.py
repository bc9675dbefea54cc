"""No ceiling is passed, and most of each can be used, however far away Redis is. Two real sidecars share it."""

import asyncio
import json
import uuid
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal

import pytest

from tests.soak.conftest import sized
from tests.support.link import link
from tests.support.provider import Turn, asks, call

pytestmark = pytest.mark.soak
LIMIT = Decimal("0.25")
TOKENS = 16_000
CALLS = 12
"""The limits have room for five of them."""
FREE = {"test-model": {"input": 0, "output": 0}}
POLICIES = [
    {"name": "cost", "match": {"headers": {"x-kind": "cost"}}, "limits": {"cost": str(LIMIT)}},
    {"name": "tokens", "match": {"headers": {"x-kind": "tokens"}}, "limits": {"tokens": TOKENS}},
    {"name": "parent", "match": {"headers": {"x-kind": "parent"}}, "limits": {"cost": str(LIMIT)}},
    {"name": "others"},
]
OUTCOMES = {"cost": "cost_limit", "parent": "cost_limit", "tokens": "token_limit"}
BUDGETS = {
    "plain": {"cost": str(LIMIT), "per": "month"},
    "user": {"cost": str(LIMIT), "per": "month", "by": ["user"]},
    "sliding": {"cost": str(LIMIT), "per": "1h"},
}


@pytest.fixture(params=sized([0.02], [0.02, 0.1]))
def distant(request, start, redis_url):
    """Starts two sidecars, whose Redis is so many seconds away."""
    with ExitStack() as stack:
        url = stack.enter_context(link(redis_url("standalone"), round_trip=request.param))
        arguments = ["--store", url, "--tenant", uuid.uuid4().hex]

        async def replicas(policy="", **sections):
            return await asyncio.gather(*(start.process(policy, arguments, **sections) for _ in range(2)))

        yield replicas


def for_its_kind(budgets):
    return {kind: budget | {"match": {"headers": {"x-kind": kind}}} for kind, budget in budgets.items()}


def assert_no_outage(replicas):
    assert [replica.logged("store_failed") + replica.logged("internal_error") for replica in replicas] == [[], []]


def calls_in(reply):
    if reply.status != 200:
        return 0
    return len(json.loads(reply.data)["choices"][0]["message"].get("tool_calls") or ())


async def race(replicas, kind):
    """Make parallel model calls under one kind of ceiling, and return the outcomes of those that are stopped."""
    headers = {"x-kind": kind}
    if kind == "parent":
        await replicas[0].ask("chat", "root", headers, max_tokens=1)
        headers = {"X-Parent-Trajectory-Id": "root"}

    def ask(number):
        run = kind if kind in ("cost", "tokens") else f"{kind}-{number}"
        return replicas[number % 2].ask("chat", run, headers, f"{kind} {number}", user="ann", max_tokens=3333)

    replies = await asyncio.gather(*map(ask, range(CALLS)))
    return {reply.headers.get("X-Runbrake-Outcome") or reply.data for reply in replies if reply.status != 200}


@pytest.mark.parametrize(
    "kinds", sized([("parent", "user")], [("cost", "tokens", "parent"), tuple(BUDGETS)]), ids=" ".join
)
async def test_parallel_model_calls_pass_no_ceiling(distant, provider, kinds):
    replicas = await distant(policies=POLICIES, budgets=for_its_kind(BUDGETS))
    provider.play(Turn("Done.", output=3300))

    for kind in kinds:
        provider.input = provider.output = 0
        outcomes = await race(replicas, kind)

        share = provider.bill / LIMIT
        if kind == "tokens":
            share = (provider.input + provider.output) / TOKENS
        print(f"{kind}: {share:.1%} is used")
        assert 0.6 <= share <= 1, kind
        assert outcomes == {OUTCOMES.get(kind, "shared_budget")}
    assert_no_outage(replicas)


async def test_wide_replies_pass_no_shared_budget(distant, provider):
    budgets = {kind: budget | {"cost": "1.005"} for kind, budget in BUDGETS.items()}
    budgets["calls"] = {"calls": 100, "tool": "search", "per": "1h", "warn_at": 0.5}
    replicas = await distant("tools: {search: {price: 0.01}}", prices=FREE, budgets=for_its_kind(budgets))

    def script(asked):
        if asked.results:
            return Turn("Done.")
        return asks(*(call("search", page=page) for page in range(int(asked.said[0]))))

    provider.script = script

    async def granted(kind):
        def ask(number, width):
            return replicas[number % 2].ask("chat", f"{kind}-{number}", {"x-kind": kind}, str(width), user="ann")

        first = await ask(0, 20)
        later = await asyncio.gather(ask(1, 100), ask(2, 100), ask(3, 30), ask(4, 30))
        return sum(map(calls_in, [first, *later]))

    assert await asyncio.gather(*map(granted, budgets)) == [100] * 4
    assert_no_outage(replicas)
    assert Decimal((await replicas[0].api("spend"))["total"]["cost"]) == 4


async def test_parallel_calls_at_an_endpoint_pass_no_count(distant, partner):
    budgets = {"quotes": {"calls": 10, "tool": "call_external_api", "per": "day"}, "all": {"cost": 5, "per": "day"}}
    replicas = await distant("tools: {call_external_api: {price: 0.01}}", budgets=budgets)

    replies = await asyncio.gather(*(replicas[n % 2].post("/partner/v1/quote", f"run-{n}") for n in range(40)))

    assert (len(partner.requests), {reply.status for reply in replies}) == (10, {200, 402})
    assert_no_outage(replicas)


@pytest.mark.parametrize("kind", sized(["plain"], ["cost", "plain"]))
async def test_workers_whose_calls_do_not_fit_together_take_turns(distant, provider, kind):
    replicas = await distant(policies=POLICIES, budgets=for_its_kind(BUDGETS))
    answers = Counter()

    async def script(asked):
        await asyncio.sleep(0.4)
        return Turn("Done.")

    async def work(replica, name):
        while answers.total() < sized(3, 21):
            run = "shared" if kind == "cost" else name
            reply = await replica.ask("chat", run, {"x-kind": kind}, name, max_tokens=64_000)
            assert reply.status == 200
            answers[name] += 1

    provider.script = script
    await asyncio.gather(work(replicas[0], "alone"), *(work(replicas[1], name) for name in "abc"))

    print(dict(answers))
    assert len(answers) == 4
    assert max(answers.values()) - min(answers.values()) <= 2
    assert_no_outage(replicas)
