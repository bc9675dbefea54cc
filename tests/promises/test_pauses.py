"""A run that meets a limit waits for a person, and goes on with what they grant. Nothing is paid for twice."""

import asyncio
import signal
from decimal import Decimal

import pytest
from aiohttp import web

from runbrake.relay import paused
from tests.support import critic
from tests.support.agent import ERRORS, stop_in
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

PAUSE = "on_limit: pause\nlimits: {cost: 0.01, output_tokens: 200}"
ONE_STEP = "on_limit: pause\nlimits: {steps: 1}"


def works_for(steps):
    def script(asked):
        if len(script.seen) == steps - 1:
            return Turn("Done.", output=200)
        script.seen.append(asked)
        return asks(call("search_web", query=str(len(script.seen))), output=200)

    script.seen = []
    return script


async def test_an_agent_waits_at_its_cost_limit_and_a_grant_on_another_replica_lets_it_finish(start, provider, style):
    first, second = [await start(PAUSE) for _ in range(2)]
    provider.script = works_for(5)
    run = asyncio.create_task(first.agent(style).run())

    [pending] = await second.pending()
    waiting = await second.trajectory()
    assert (waiting["state"], waiting["held"], pending["kind"], pending["limit"]) == ("paused", "0", "limit", "cost")
    assert provider.bill <= Decimal("0.01")
    granted = await second.act("grant", json={"cost": "0.01", "note": "Nearly done.", "actor": "ops"})

    assert await run == "Done."
    assert (granted["pending"], granted["granted"]) == ([], {"cost": "0.01"})
    assert (len(provider.asked), {asked.cap for asked in provider.asked}) == (5, {200})
    assert Decimal((await first.trajectory())["cost"]) == provider.bill <= Decimal("0.02")


async def test_any_replica_ends_a_pause_on_any_store(fleet, provider):
    first, second = await fleet(ONE_STEP)
    provider.script = works_for(2)
    run = asyncio.create_task(first.agent("chat").run())
    await second.pending()

    await second.act("grant", json={"steps": 1})

    assert await run == "Done."


@pytest.mark.parametrize("kind", ["chat", "anthropic", "responses", "gemini", "bedrock"])
async def test_a_stream_is_kept_alive_and_a_failed_upstream_is_then_retried(start, provider, quick_keep_alives, kind):
    proxy = await start("on_limit: pause\nlimits: {steps: 0}")
    provider.play(web.json_response({"error": {"message": "busy"}}, status=503), Turn("Done."))
    agent = proxy.agent(f"{kind}-stream")
    run = asyncio.create_task(agent.run())
    await eventually(lambda: agent.responses)

    await proxy.act("grant", json={"steps": 1})

    assert (await run, len(agent.responses), len(provider.asked)) == ("Done.", 1, 2)


async def test_a_denial_is_a_stop_that_says_why(start, provider, quick_keep_alives, style):
    proxy = await start("on_limit: pause\nlimits: {steps: 0}")
    agent = proxy.agent(style)
    run = asyncio.create_task(agent.run())
    await proxy.pending()
    await eventually(lambda: agent.responses or not agent.stream)

    await proxy.act("deny", json={"note": "Enough.", "actor": "ops"})

    with pytest.raises(ERRORS, match="ops would not raise the limit: Enough") as raised:
        await run
    assert (stop_in(raised.value)["outcome"], provider.asked) == ("step_limit", [])


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_silence_does_what_then_says(start, provider, style):
    proxy = await start(f"{ONE_STEP}\npause: {{timeout: 0.1s, then: wrap_up}}")
    provider.play(asks(call("search_web")), Turn("I was stopped."))

    assert await proxy.agent(style).run() == "I was stopped."

    found = await proxy.trajectory()
    assert (found["outcome"], found["pending"]) == ("step_limit", [])
    assert found["reason"].endswith("nobody raised the limit in time")


async def test_a_pause_times_out_with_no_request_waiting_and_is_not_idle_before_that(start, provider, clock):
    proxy = await start(f"{ONE_STEP}\npause: {{timeout: 1h}}")
    await proxy.ask()
    request = asyncio.create_task(proxy.ask())
    await proxy.pending()
    request.cancel()
    await proxy.ask(trajectory="other")

    async def when(trajectory, key):
        return (await proxy.trajectory(trajectory))[key]

    clock.advance(1800)
    await eventually(lambda: when("other", "closed"))
    assert (await when("run-1", "state"), await when("run-1", "closed")) == ("paused", False)
    clock.advance(1801)
    await eventually(lambda: when("run-1", "reason"))
    assert await when("run-1", "outcome") == "step_limit"


@pytest.mark.parametrize("style", ["chat", "anthropic", "responses-chained", "anthropic-stream"])
@pytest.mark.parametrize(("trajectory", "steps"), [("run-1", 1), (None, 1), (None, 0)])
async def test_a_client_that_times_out_waits_again_at_no_cost(start, provider, style, trajectory, steps):
    proxy = await start(f"on_limit: pause\nlimits: {{steps: {steps}}}")
    provider.script = works_for(2)
    agent = proxy.agent(style, trajectory)
    run = asyncio.create_task(agent.run())
    name = await proxy.paused_run()
    [before] = await proxy.pending(name)

    # An SDK's timeout closes its connection, and the request is then sent again.
    run.cancel()
    await proxy.waiting_requests(0)
    run = asyncio.create_task(agent.run())
    await proxy.waiting_requests(1)
    assert await proxy.pending(name) == [before]
    await proxy.act("grant", name, json={"steps": 2})

    assert (await run, len(provider.asked)) == ("Done.", 2)
    assert [row["id"] for row in (await proxy.api("trajectories"))["trajectories"]] == [name]


@pytest.mark.parametrize("style", ["chat", "anthropic"])
async def test_an_sdks_own_timeouts_and_retries_are_borne(start, provider, style):
    proxy = await start("on_limit: pause\nlimits: {steps: 0}")
    agent = proxy.agent(style, None, timeout=0.3)
    agent.may_retry = True
    agent.client.max_retries = 50
    run = asyncio.create_task(agent.run())
    name = await proxy.paused_run()
    await eventually(lambda: agent._retried_after)

    await proxy.act("grant", name, json={"steps": 5})

    assert (await run, len(provider.asked)) == ("Done.", 1)


@pytest.mark.parametrize("style", ["chat", "anthropic", "responses-chained", "gemini", "bedrock"])
@pytest.mark.parametrize("returns_in_time", [True, False])
async def test_a_client_that_times_out_just_after_the_grant_gets_that_reply(start, provider, style, returns_in_time):
    proxy = await start("on_limit: pause\nlimits: {steps: 0}")
    may_answer = asyncio.Event()

    async def slowly(asked):
        await may_answer.wait()
        return Turn("Done.")

    provider.script = slowly
    agent = proxy.agent(style)
    run = asyncio.create_task(agent.run())
    await proxy.pending()
    await proxy.act("grant", json={"steps": 5})
    await eventually(lambda: provider.open)
    run.cancel()
    await asyncio.wait([run])

    if returns_in_time:
        run = asyncio.create_task(agent.run())
        await proxy.waiting_requests(1)
        may_answer.set()
    else:
        await proxy.trajectory()
        may_answer.set()
        await proxy.settled()
        run = agent.run()

    assert (await run, len(provider.asked)) == ("Done.", 1)
    found = await proxy.trajectory()
    assert (Decimal(found["cost"]), found["outcome"]) == (provider.bill, "completed")


async def test_a_re_ask_that_pauses_is_not_paid_for_again(start, provider, style):
    proxy = await start(f"{ONE_STEP}\ntools: {{delete_db: {{calls: 0}}}}")
    provider.play(
        asks(call("delete_db"), text="Deleting.", thinking="Hm."),
        asks(call("search_web"), thinking="Then this."),
        Turn("Done.", thinking="So."),
    )
    agent = proxy.agent(style)
    run = asyncio.create_task(agent.run())
    await proxy.pending()
    run.cancel()
    await proxy.waiting_requests(0)
    await proxy.act("grant", json={"steps": 2})

    assert (await agent.run(), agent.ran) == ("Done.", [("search_web", {})])
    assert (len(provider.asked), "budget_exceeded" in provider.asked[-1].results[0]) == (3, True)
    provider.assert_history_only_grew()


async def test_a_pause_outlives_a_kill_and_sigterm_gives_a_retryable_503(start, provider):
    proxy = await start.process(PAUSE)
    provider.script = works_for(5)
    agent = proxy.agent("anthropic", None)
    agent.may_retry = True
    agent.client.max_retries = 50
    run = asyncio.create_task(agent.run())
    name = await proxy.paused_run()
    before = await proxy.pending(name)

    await proxy.crash_and_restart()
    assert await proxy.pending(name) == before
    await proxy.act("grant", name, json={"cost": "0.01"})
    assert (await run, len(provider.asked)) == ("Done.", 5)
    assert Decimal((await proxy.trajectory(name))["cost"]) == provider.bill <= Decimal("0.02")

    request = asyncio.create_task(proxy.ask(prompt="word " * 4000))
    await proxy.waiting_requests(1)
    proxy.process.send_signal(signal.SIGTERM)
    reply = await request
    assert (reply.status, reply.headers["x-should-retry"], await proxy.process.wait()) == (503, "true", 0)


@pytest.mark.parametrize("bound", ["MAX_PAUSED", "MAX_PAUSED_BYTES"])
async def test_past_a_bound_a_request_gets_a_503_and_its_run_stays_paused(start, monkeypatch, bound):
    monkeypatch.setattr(paused, bound, {"MAX_PAUSED": 1, "MAX_PAUSED_BYTES": 100}[bound])
    proxy = await start("on_limit: pause\nlimits: {steps: 0}")
    first = asyncio.create_task(proxy.ask())
    await proxy.waiting_requests(1)

    second = await proxy.ask(trajectory="run-2")

    assert (second.status, second.headers["x-should-retry"]) == (503, "true")
    assert (await proxy.trajectory("run-2"))["state"] == "paused"
    await proxy.act("grant", json={"steps": 1})
    assert (await first).status == 200


async def test_an_operators_stop_ends_the_wait(start):
    first, second = [await start("on_limit: pause\nlimits: {steps: 0}") for _ in range(2)]
    request = asyncio.create_task(first.ask())
    await second.pending()

    stopped = await second.act("stop")

    assert ((await request).headers["X-Runbrake-Outcome"], stopped["pending"]) == ("killed", [])


async def test_a_limit_that_is_raised_in_the_config_lifts_the_pause(start, monkeypatch):
    monkeypatch.setattr(paused, "SPREAD_SECONDS", 0)
    proxy = await start("on_limit: pause\nlimits: {steps: 0}", {"config": start.folder / "config.yaml"})
    request = asyncio.create_task(proxy.ask())
    await proxy.pending()

    start.write(ONE_STEP)

    assert (await request).status == 200


async def test_an_outage_of_the_store_does_not_end_a_wait(start, servers, monkeypatch):
    monkeypatch.setattr(paused, "RECHECK_SECONDS", 0.1)
    url, [redis] = servers.standalone("appendonly yes", "appendfsync always")
    proxy = await start("on_limit: pause\nlimits: {steps: 0}", {"store": url})
    request = asyncio.create_task(proxy.ask())
    await proxy.pending()

    redis.kill()
    await eventually(lambda: is_down(proxy))
    await asyncio.to_thread(redis.start)
    await proxy.pending()
    await proxy.act("grant", json={"steps": 1})

    assert (await request).status == 200


async def is_down(proxy):
    return await proxy.metric("runbrake_store_up") == 0


async def test_an_answer_waits_for_room_for_its_critic(start, provider):
    proxy = await start(f"{PAUSE}\ncritique: {{}}")
    model, critics = critic.play(provider, [Turn("Done.")], [critic.PASS])
    agent = proxy.agent("chat-stream")
    run = asyncio.create_task(agent.run())
    [pending] = await proxy.pending()
    run.cancel()

    await proxy.act("grant", json=pending["needs"])

    assert (await agent.run(), len(model), len(critics)) == ("Done.", 1, 1)


@pytest.mark.parametrize("at_its_endpoint", [False, True])
async def test_a_call_with_a_price_that_does_not_fit_pauses_too(start, provider, partner, at_its_endpoint):
    proxy = await start(f"{PAUSE}\ntools: {{call_external_api: {{price: 1}}}}")
    provider.play(asks(call("call_external_api")))
    agent = proxy.agent("chat")
    request = asyncio.create_task(proxy.post("/partner/v1/quote") if at_its_endpoint else agent.step())
    [pending] = await proxy.pending()

    await proxy.act("grant", json=pending["needs"])

    await request
    found = await proxy.trajectory()
    assert found["tools"]["call_external_api"] == {"calls": 1, "refused": 0, "cost": "1"}
    assert (Decimal(found["cost"]), len(provider.asked)) == (1 + provider.bill, 0 if at_its_endpoint else 1)


async def test_a_child_waits_at_its_parents_limit_and_a_grant_to_the_parent_lets_it_go_on(start, provider):
    policies = [
        {"name": "child", "match": {"labels": {"role": "child"}}},
        {"name": "parent", "on_limit": "pause", "limits": {"cost": 0.01, "output_tokens": 200}},
    ]
    parent = await start(policies=policies)
    child = await start(flags={"labels": {"role": "child"}}, policies=policies)
    await parent.ask(trajectory="job")
    provider.script = works_for(4)
    run = asyncio.create_task(child.agent("chat", "part/parent/job", max_completion_tokens=200).run())

    [pending] = await parent.pending("part")
    assert (pending["limit"], pending["ancestor"]) == ("cost", "job")
    for status in (200, 409):
        await parent.act("grant", "job", status, json={"cost": "0.01", "pending": pending["id"]})

    assert await run == "Done."
    assert Decimal((await parent.trajectory("job"))["tree"]["cost"]) == provider.bill <= Decimal("0.02")


async def test_a_denial_of_the_parents_pause_stops_its_children_and_asks_nobody_again(start):
    proxy = await start(ONE_STEP)
    await proxy.ask(trajectory="job")
    request = asyncio.create_task(proxy.ask(trajectory="job"))
    [_] = await proxy.pending("job")
    assert (await proxy.trajectory("job"))["outcome"] is None
    await proxy.act("deny", "job")

    child = await proxy.ask(trajectory="part", headers={"X-Parent-Trajectory-Id": "job"})

    assert {each.headers["X-Runbrake-Outcome"] for each in (await request, child)} == {"step_limit"}


async def test_in_shadow_mode_nothing_waits(start, provider):
    proxy = await start(f"mode: shadow\n{ONE_STEP}\nrules: [{{name: ask, tool: search_web, approve: true}}]")
    provider.script = works_for(3)

    assert await proxy.agent("chat-stream").run() == "Done."

    timeline = (await proxy.api("trajectories/run-1/timeline"))["timeline"]
    assert [entry["title"] for entry in timeline if entry["kind"] == "shadow"] == [
        "shadow mode would have asked a person about search_web",
        "shadow mode would have paused it: step_limit",
    ]
