"""A call that needs approval runs once after a person has approved those very arguments, and otherwise never."""

import asyncio
import json

import pytest

from tests.support import critic
from tests.support.provider import Turn, asks, call
from tests.support.proxy import KEY, TOKEN, eventually, path_for, request_body
from tests.support.styles import mostly_slow

BIG = "rules: [{name: big, tool: [refund, quote, call_external_api], when: {cost: {over: 100}}, approve: true}]"
QUOTE = "/partner/v1/quote"


def refund(cost):
    return call("refund", cost=cost)


async def test_a_big_refund_runs_once_after_approval_and_a_small_one_never_waits(start, provider, style):
    first, second = [await start(BIG) for _ in range(2)]
    provider.play(asks(refund(50)), asks(call("search_web"), refund(150), text="So.", thinking="Hm."), Turn("Done."))
    agent = first.agent(style)
    run = asyncio.create_task(agent.run())

    [pending] = await second.pending()
    assert (pending["kind"], pending["tool"], json.loads(pending["arguments"])) == ("call", "refund", {"cost": 150})
    assert agent.ran == [("refund", {"cost": 50})]
    await second.act("approve", json={"actor": "ops"})

    assert await run == "Done."
    assert agent.ran[1:] == [("search_web", {}), ("refund", {"cost": 150})]
    late = await first.act("approve", status=409, json={"pending": pending["id"]})
    assert (late["error"].endswith("ops approved it"), len(provider.asked)) == (True, 3)


@pytest.mark.parametrize(
    "style", ["chat-stream", "anthropic-stream", "responses-stream", "gemini-stream", "bedrock-stream"]
)
async def test_no_call_of_the_reply_is_streamed_before_the_decision(start, provider, style):
    proxy = await start(BIG)
    provider.play(asks(call("search_web"), refund(150), text="So."))
    received = bytearray()

    async def listen():
        async with proxy.http.post(f"{proxy.url}/t/run-1{path_for(style)}", json=request_body(style)) as reply:
            async for chunk in reply.content.iter_any():
                received.extend(chunk)

    listening = asyncio.create_task(listen())
    await proxy.pending()
    await proxy.act("stop")
    await listening

    assert b"killed" in received
    assert b"search_web" not in received


@pytest.mark.parametrize("timeout", ["25m", "0.1s"])
async def test_after_a_denial_or_a_timeout_the_model_reads_why_and_the_call_never_runs(start, provider, style, timeout):
    proxy = await start(f"{BIG}\npause: {{timeout: {timeout}}}")
    provider.play(asks(refund(150), thinking="Hm."), Turn("I cannot.", thinking="No."))
    agent = proxy.agent(style)
    run = asyncio.create_task(agent.run())
    why = "none came in time"
    if timeout == "25m":
        why = "Not this customer"
        await proxy.pending()
        await proxy.act("deny", json={"note": why})

    assert (await run, agent.ran) == ("I cannot.", [])
    [told] = provider.asked[-1].results
    assert ("[runbrake] denied: refund was not run" in told, why in told) == (True, True)
    await agent.run(say="Thanks.")
    provider.assert_history_only_grew()


@mostly_slow("chat", "anthropic-stream")
@pytest.mark.parametrize("decision", ["approve", "deny"])
@pytest.mark.parametrize("trajectory", ["run-1", None])
async def test_the_same_request_gets_the_same_reply_unpaid_on_any_replica(start, provider, style, trajectory, decision):
    policy = f"{BIG}\ntools: {{delete_db: {{calls: 0}}}}"
    first, second = [await start(policy) for _ in range(2)]
    big = refund(150)
    turns = [asks(call("delete_db"), text="First.", thinking="A."), asks(big, text="Then.", thinking="B.")]
    provider.play(*turns, Turn("Done.", thinking="C."))
    run = asyncio.create_task(first.agent(style, trajectory).run())
    name = await first.paused_run()
    await first.waiting_requests(1)
    run.cancel()
    await first.waiting_requests(0)

    agent = second.agent(style, trajectory)
    run = asyncio.create_task(agent.run())
    await second.waiting_requests(1)
    await first.act(decision, name)

    assert (await run).endswith("Done.")
    assert (agent.ran, len(provider.asked)) == ([("refund", {"cost": 150})] * (decision == "approve"), 3)
    await agent.run(say="Thanks.")
    provider.assert_history_only_grew()


async def test_an_approval_outlives_a_kill(start, provider):
    proxy = await start.process(BIG)
    provider.play(asks(refund(150)), Turn("Done."))
    agent = proxy.agent("chat", None)
    agent.may_retry = True
    agent.client.max_retries = 50
    run = asyncio.create_task(agent.run())
    name = await proxy.paused_run()

    await proxy.crash_and_restart()
    await proxy.act("approve", name)

    assert (await run, agent.ran, len(provider.asked)) == ("Done.", [("refund", {"cost": 150})], 2)


async def test_each_call_has_a_question_of_its_own_and_an_approval_is_used_once(start, provider):
    proxy = await start(BIG)
    provider.play(asks(refund(150), refund(150), refund(200)), asks(refund(150)), Turn("Done."))
    agent = proxy.agent("anthropic")
    run = asyncio.create_task(agent.run())
    ids = [each["id"] for each in await proxy.pending(count=3)]

    assert "name one" in (await proxy.act("approve", status=400))["error"]
    for each, decision in zip(ids, ("deny", "approve", "approve"), strict=True):
        await proxy.act(decision, json={"pending": each})
    await eventually(lambda: agent.ran)
    [again] = await proxy.pending()
    await proxy.act("deny")

    assert (await run, again["id"] in ids) == ("Done.", False)
    assert agent.ran == [("refund", {"cost": 150}), ("refund", {"cost": 200})]


async def test_two_people_who_decide_at_once_have_one_effect(fleet, provider):
    first, second = await fleet(BIG)
    request = asyncio.create_task(first.post(QUOTE, json={"cost": 150}))
    [pending] = await second.pending()

    async def decide(proxy, action):
        url = f"{proxy.admin_url}/api/trajectories/run-1/{action}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with proxy.http.post(url, json={"pending": pending["id"]}, headers=headers) as reply:
            return reply.status

    approved, denied = await asyncio.gather(decide(first, "approve"), decide(second, "deny"))

    assert sorted([approved, denied]) == [200, 409]
    assert (await request).status == (200 if approved == 200 else 402)


async def test_of_two_clients_that_wait_for_one_reply_only_one_gets_it(start, provider):
    proxy = await start(BIG)
    provider.play(asks(refund(150)))
    first = asyncio.create_task(proxy.ask())
    await proxy.pending()
    second = asyncio.create_task(proxy.ask())
    await proxy.waiting_requests(2)
    await proxy.act("approve")

    assert (sorted([(await first).status, (await second).status]), len(provider.asked)) == ([200, 503], 1)


async def test_two_runs_with_one_prompt_and_no_id_are_asked_about_apart(start, provider):
    proxy = await start(BIG)
    provider.script = lambda asked: asks(refund(150))
    first = asyncio.create_task(proxy.ask(trajectory=None))
    await proxy.paused_run()
    second = asyncio.create_task(proxy.ask(trajectory=None))

    async def both_wait():
        return (await proxy.api("pending"))["count"] == 2

    await eventually(both_wait)
    for row in (await proxy.api("pending"))["trajectories"]:
        await proxy.act("approve", row["id"])

    assert [(await first).status, (await second).status] == [200, 200]


async def test_a_request_that_differs_in_any_byte_is_not_given_the_reply(start, provider):
    proxy = await start(BIG)
    provider.play(asks(refund(150)), Turn("Nothing is owed."))

    def about(order):
        said = ["You handle refunds.", "Ready.", f"The order is {order}.", "Noted.", "Refund what is owed."]
        return proxy.ask(
            messages=[{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(said)]
        )

    first = asyncio.create_task(about(1))
    await proxy.pending()

    assert b"Nothing is owed" in (await about(2)).data
    await proxy.act("approve")
    assert b"refund" in (await first).data


async def test_a_policy_that_no_longer_asks_ends_the_wait(start, provider):
    proxy = await start(BIG)
    provider.play(asks(refund(150)))
    first = asyncio.create_task(proxy.ask())
    await proxy.pending()
    first.cancel()

    reply = await (await start(f"mode: shadow\n{BIG}")).ask()

    assert (b"refund" in reply.data, (await proxy.trajectory())["pending"], len(provider.asked)) == (True, [], 1)


async def test_denials_count_towards_refusals(start, provider):
    proxy = await start(f"{BIG}\nlimits: {{refusals: 1}}\npause: {{timeout: 0.01s}}")
    provider.script = lambda asked: asks(refund(150))

    reply = await proxy.ask()

    assert (reply.headers["X-Runbrake-Outcome"], len(provider.asked)) == ("refusal_limit", 2)


async def test_with_no_rewriting_a_denial_is_a_stop(start, provider):
    proxy = await start(f"{BIG}\nedit_history: false\npause: {{timeout: 0.01s}}")
    provider.play(asks(refund(150)))

    assert (await proxy.ask()).headers["X-Runbrake-Outcome"] == "refusal_limit"


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_an_action_in_text_waits_too(start, provider, style):
    proxy = await start(f"{BIG}\ntext_actions: react")
    action = 'Action: refund\nAction Input: {"cost": 150}'
    provider.play(Turn(action))
    step = asyncio.create_task(proxy.agent(style).step())

    [pending] = await proxy.pending()
    await proxy.act("approve")

    assert (pending["tool"], await step) == ("refund", (action, []))


async def test_an_answer_that_waits_for_approval_meets_its_critic_once(start, provider):
    proxy = await start(f"{BIG}\ncritique: {{}}\nfinish_tools: {{refund: completed}}")
    model, critics = critic.play(provider, [asks(refund(150))], [critic.PASS])
    request = asyncio.create_task(proxy.ask())
    await proxy.pending()
    request.cancel()
    await proxy.waiting_requests(0)
    await proxy.act("approve")

    reply = await proxy.ask()

    assert (reply.headers["X-Runbrake-Critique"], len(model), len(critics)) == ("pass", 1, 1)


async def test_the_person_sees_all_of_the_arguments_but_no_credential(start, provider):
    proxy = await start(BIG, trajectories={"excerpts": False})
    provider.play(asks(call("refund", cost=150, why="a long story " * 1000, key=KEY)), Turn("Done."))
    agent = proxy.agent("chat")
    run = asyncio.create_task(agent.run())

    [pending] = await proxy.pending()
    await proxy.act("approve")

    assert (await run, agent.ran[0][1]["key"]) == ("Done.", KEY)
    assert (json.loads(pending["arguments"])["why"], KEY in pending["arguments"]) == ("a long story " * 1000, False)


async def test_a_call_too_long_to_show_is_refused(start, provider):
    proxy = await start(BIG)
    provider.play(asks(call("refund", cost=150, why="x" * 300_000)), Turn("Done."))
    agent = proxy.agent("chat")

    assert (await agent.run(), agent.ran) == ("Done.", [])
    assert "characters that can be shown" in provider.asked[-1].results[0]


async def test_a_guardrails_approval_holds_under_a_policy_in_shadow_mode(start, partner):
    guardrail = {"name": "platform", "rules": [{"name": "ask", "tool": "call_external_api", "approve": True}]}
    proxy = await start("mode: shadow\npause: {timeout: 0.01s}", guardrails=[guardrail])

    reply = await proxy.post(QUOTE)

    assert (json.loads(reply.data)["error"], partner.requests) == ("denied", [])
