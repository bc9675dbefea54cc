"""A shared budget with `tool` counts across trajectories, and refuses the call that does not fit."""

from aiohttp import web

from tests.support.provider import Turn, asks, call

EMAILS = {"emails": {"calls": 2, "tool": ["send_*", "call_external_api"], "per": "month"}}


async def standing(proxy):
    return [(row["unit"], row["used"], row["held"]) for row in (await proxy.api("budgets"))["budgets"]]


async def test_the_call_that_does_not_fit_is_refused_and_the_run_goes_on(start, provider, style):
    proxy = await start(budgets=EMAILS)
    assert (await proxy.post("/partner/v1/quote", "another")).status == 200
    provider.play(asks(call("send_email"), call("send_sms"), call("search_web")), Turn("Done."))
    agent = proxy.agent(style)

    assert await agent.run() == "Done."

    assert [name for name, _ in agent.ran] == ["send_email", "search_web"]
    assert "the shared budget 'emails' is spent (limit 2 calls, used 2 this month)" in provider.asked[-1].results[1]


async def test_a_call_counts_once_and_a_lost_reply_gives_its_calls_back(fleet, provider, partner):
    one, other = await fleet(budgets=EMAILS)
    provider.script = lambda _: asks(call("call_external_api"))

    for proxy in (one, other):
        await proxy.ask()
    assert await standing(one) == [("calls", "1", "0")]
    replies = [await other.post("/partner/v1/quote", run) for run in ("run-1", "b", "c")]

    assert ([reply.status for reply in replies], len(partner.requests)) == ([200, 200, 402], 2)
    assert await one.metric("runbrake_budget_used", budget="emails", unit="calls") == 2
    assert (await one.post("/partner/other", "c")).status == 200


async def test_the_last_call_may_be_judged_anew_at_its_endpoint(start, provider, partner):
    rules = "rules: [{name: big, tool: call_external_api, when: {amount: {over: 5}}, calls: 9}]"
    proxy = await start(rules, budgets={"emails": EMAILS["emails"] | {"calls": 1}})
    provider.play(asks(call("call_external_api")))
    await proxy.ask()

    statuses = [(await proxy.post("/partner/v1/quote", json={"amount": 6})).status for _ in range(2)]

    assert (statuses, await standing(proxy)) == ([200, 402], [("calls", "1", "0")])


async def test_cost_with_tool_is_the_spend_on_those_tools(start, provider, partner):
    async def answer(_):
        return web.Response(headers={"X-Tool-Cost": "0.3"})

    partner.answer = answer
    budgets = {"quotes": {"cost": 0.7, "calls": 9, "tool": "call_external_api", "per": "1h"}}
    proxy = await start("tools: {call_external_api: {cost_per_call: 0.4}, partner: {price: 5}}", budgets=budgets)

    statuses = [(await proxy.post("/partner/v1/quote", f"run-{n}")).status for n in range(3)]

    assert statuses == [200, 200, 402]
    assert [(await proxy.post("/partner/other")).status, (await proxy.ask(model="no-price")).status] == [200, 200]
    assert await standing(proxy) == [("cost", "0.6", "0"), ("calls", "2", "0")]


async def test_it_binds_a_tool_that_ends_the_task_and_a_reply_that_cannot_be_judged(start, provider):
    proxy = await start("finish_tools: {send_email: completed}", budgets={"emails": EMAILS["emails"] | {"calls": 0}})
    provider.play(asks(call("send_email")), Turn("I cannot."))

    assert await proxy.agent("chat-stream").run() == "I cannot."
    several = await proxy.ask(n=2, tools=[{"type": "function", "function": {"name": "send_email"}}])
    assert (await several.json())["runbrake"]["error"] == "unenforceable"


async def test_in_shadow_mode_each_kind_only_records(start, provider):
    budgets = {
        "emails": EMAILS["emails"] | {"calls": 1, "by": ["user"], "mode": "shadow"},
        "burst": {"cost": 0, "per": "10m", "mode": "shadow", "match": {"headers": {"x-try": "burst"}}},
    }
    proxy = await start(budgets=budgets)
    provider.play(asks(call("send_email"), call("send_sms")), Turn("Done."))
    agent = proxy.agent("chat-stream", user="ann")

    await agent.run()
    others = [await proxy.ask("chat", "b", {"x-try": "burst"}, user="ann"), await proxy.ask("chat", "nobody")]

    assert (len(agent.ran), [reply.status for reply in others]) == (2, [200, 200])
    for run, act in [("run-1", ("refuse", "budget_exceeded")), ("b", ("stop", "shared_budget"))]:
        events = (await proxy.trajectory(run))["events"]
        assert [(event["action"], event["code"]) for event in events if event["type"] == "shadowed"] == [act]
    assert ("calls", "2", "0") in await standing(proxy)
