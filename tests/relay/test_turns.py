"""Calls that wait for the holds of others are admitted in turn."""

import asyncio
import uuid
from collections import Counter

import pytest

from runbrake.relay import place
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

CEILINGS = {
    "run": ("limits: {cost: 1}", {}),
    "tree": ("limits: {cost: 1}", {}),
    "plain": ("", {"budgets": {"all": {"cost": 1, "per": "month"}}}),
    "sliding": ("", {"budgets": {"all": {"cost": 1, "per": "1h"}}}),
}
LARGE = 64_000
"""So many tokens cost 0.96."""


class Model:
    """It answers each prompt when the test lets it."""

    def __init__(self, provider):
        self.heard = []
        self.turns = {}
        self._gates = {}
        provider.script = self._answer

    def _gate(self, prompt):
        return self._gates.setdefault(prompt, asyncio.Event())

    async def _answer(self, asked):
        prompt = asked.said[0]
        self.heard.append(prompt)
        await self._gate(prompt).wait()
        return self.turns.get(prompt, Turn("Done."))

    def answer(self, *prompts):
        for prompt in prompts:
            self._gate(prompt).set()


@pytest.fixture
def model(provider):
    return Model(provider)


@pytest.fixture
def waiters(monkeypatch):
    """The places that wait, in all the proxies of this process."""
    found = set()
    wait = place.Place.wait

    async def noting(self):
        found.add(self)
        return await wait(self)

    monkeypatch.setattr(place.Place, "wait", noting)
    return found


@pytest.fixture
def send(model, waiters):
    """Sends a request, and returns its task once it has reached the model or waits."""

    async def send(proxy, prompt, max_tokens, run="run-1", headers=None):
        before = len(waiters)
        task = asyncio.create_task(proxy.ask("chat", run, headers, prompt, max_tokens=max_tokens))
        await eventually(lambda: prompt in model.heard or len(waiters) > before)
        return task

    return send


async def statuses(*tasks):
    return {reply.status for reply in await asyncio.gather(*tasks)}


@pytest.mark.parametrize("kind", CEILINGS)
async def test_a_worker_that_asks_again_goes_behind_those_that_wait(start, model, send, kind, monkeypatch):
    # Only a settlement can wake a waiter.
    monkeypatch.setattr(place, "FIRST_PAUSE", 600)
    policy, sections = CEILINGS[kind]
    proxy = await start(policy, **sections)
    headers = {}
    model.answer("root", "b", "c", "again")
    if kind == "tree":
        await proxy.ask(trajectory="root", prompt="root")
        headers = {"X-Parent-Trajectory-Id": "root"}
    runs = dict.fromkeys("abc", "run-1") if kind == "run" else {name: name for name in "abc"}
    first, *others = [await send(proxy, name, LARGE, run, headers) for name, run in runs.items()]

    model.answer("a")
    await first
    again = await proxy.ask("chat", runs["a"], headers, "again", max_tokens=LARGE)

    assert (await statuses(*others), again.status) == ({200}, 200)
    assert model.heard[-4:] == ["a", "b", "c", "again"]


async def test_small_calls_pass_a_waiter_that_is_stuck_and_then_make_way(start, model, send):
    proxy = await start("limits: {cost: 1}")
    slow = await send(proxy, "slow", 10_000)
    large = await send(proxy, "large", LARGE)
    passing = await send(proxy, "passing", 10_000)
    assert model.heard == ["slow", "passing"]

    model.answer("slow")
    await slow
    late = await send(proxy, "late", 10_000)
    assert model.heard == ["slow", "passing"]

    model.answer("passing", "large", "late")
    assert await statuses(large, passing, late) == {200}
    assert model.heard == ["slow", "passing", "large", "late"]


async def test_a_call_that_fits_beside_a_waiter_does_not_wait(start, model, send, waiters):
    proxy = await start("limits: {cost: 1}", budgets={"all": {"cost": "1.5", "per": "month"}})
    tasks = [await send(proxy, "a", LARGE), await send(proxy, "b", LARGE)]
    model.answer("small", "other")

    replies = [
        await proxy.ask(prompt="small", max_tokens=100),
        await proxy.ask("chat", "run-2", None, "other", max_tokens=100),
    ]

    assert ({reply.status for reply in replies}, len(waiters)) == ({200}, 1)
    model.answer("a", "b")
    assert await statuses(*tasks) == {200}


async def test_a_waiter_whose_client_leaves_holds_up_nobody(start, model, send):
    proxy = await start("limits: {cost: 1}")
    slow = await send(proxy, "slow", 10_000)
    large = await send(proxy, "large", LARGE)
    passing = await send(proxy, "passing", 10_000)
    model.answer("slow", "late")
    await slow
    late = await send(proxy, "late", 10_000)

    large.cancel()

    await eventually(late.done)
    model.answer("passing")
    assert (await statuses(late, passing), model.heard) == ({200}, ["slow", "passing", "late"])


@pytest.mark.slow
async def test_a_call_that_has_made_way_is_not_failed_for_it(start, model, send):
    proxy = await start("limits: {cost: 1}", trajectories={"wait": "1s"})
    slow = await send(proxy, "slow", 10_000)
    large = await send(proxy, "large", LARGE)
    passing = await send(proxy, "passing", 10_000)
    model.answer("slow", "late")
    await slow

    late = await proxy.ask(prompt="late", max_tokens=10_000)

    assert ((await large).status, late.status) == (503, 200)
    model.answer("passing")
    await passing


@pytest.mark.parametrize("at_endpoint", [False, True])
async def test_a_tool_call_has_its_turn_among_model_calls(start, model, send, waiters, partner, at_endpoint):
    proxy = await start("{limits: {cost: 1}, tools: {call_external_api: {price: 0.1}}}")
    model.turns["tool"] = asks(call("call_external_api"))
    if not at_endpoint:
        tool = await send(proxy, "tool", 100)
    first = await send(proxy, "a", LARGE)
    model.answer("tool")
    if at_endpoint:
        tool = asyncio.create_task(proxy.post("/partner/v1/quote"))
    await eventually(lambda: waiters)
    behind = await send(proxy, "b", LARGE)

    model.answer("a")

    assert await statuses(first, tool) == {200}
    model.answer("b")
    assert await statuses(behind) == {200}
    events = [event["type"] for event in (await proxy.trajectory())["events"]]
    assert [kind for kind in events if kind in ("step_admitted", "call_granted")][-2:] == [
        "call_granted",
        "step_admitted",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "store"), [("run", "standalone"), ("plain", "sqlite")])
async def test_a_busy_worker_on_one_replica_lets_those_of_another_in(start, store_url, provider, kind, store):
    policy, sections = CEILINGS[kind]
    arguments = ["--store", store_url(store), "--tenant", uuid.uuid4().hex]
    near, far = await asyncio.gather(*(start.process(policy, arguments, **sections) for _ in range(2)))
    answers = Counter()

    async def script(asked):
        await asyncio.sleep(0.2)
        return Turn("Done.")

    async def work(proxy, name):
        while answers.total() < 12:
            reply = await proxy.ask("chat", "run-1" if kind == "run" else name, prompt=name, max_tokens=LARGE)
            assert reply.status == 200
            answers[name] += 1

    provider.script = script
    await asyncio.gather(work(near, "a"), work(far, "b"), work(far, "c"), work(far, "d"))

    assert (len(answers), min(answers.values()) >= 3) == (4, True), answers
