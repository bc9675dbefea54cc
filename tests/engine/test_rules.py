"""`rules`, wherever a call is seen."""

import asyncio
import json

import pytest
from aiohttp import web
from mcp import Client

from tests.support import critic
from tests.support.provider import Call, Turn, asks, call
from tests.support.tools import mcp_server

NO_FORCE = "{name: no-force, tool: bash, when: {command: {regex: 'push.* -f'}}, calls: 0, message: Open a review!}"
SUBMIT = "{name: submit, tool: bash, when: {command: 'echo DONE'}, finishes: completed}"
BIG = "{name: big, tool: call_external_api, when: {amount: {over: 100}}, calls: %d}"
QUOTE = "/partner/v1/quote"


def bash(command):
    return call("bash", command=command)


def commands(agent):
    return [arguments["command"] for _, arguments in agent.ran]


async def events(proxy, kind):
    return [event for event in (await proxy.trajectory())["events"] if event["type"] == kind]


async def test_a_ban_on_arguments_and_one_count_for_several_tools(start, provider, style):
    proxy = await start(f"rules: [{NO_FORCE}, {{name: writes, tool: [create_*, update], calls: 2}}]")
    writes = [call("mcp__crm__create_user"), call("update"), call("create_team")]
    provider.play(asks(bash("git push -f"), text="Pushing."), asks(bash("git push"), *writes), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert [name for name, _ in agent.ran] == ["bash", "mcp__crm__create_user", "update"]
    banned, *_, spent = provider.asked[-1].results
    assert banned.startswith("[runbrake] budget_exceeded: bash was not run: the rule 'no-force' forbids this call")
    assert ". Open a review! You can" in banned
    assert "the rule 'writes' is spent (limit 2 calls, used 2)" in spent
    provider.assert_history_only_grew()
    assert await proxy.metric("runbrake_tool_calls_total", verdict="refused") == 2


@pytest.mark.parametrize("style", ["chat", "anthropic-stream", "responses-chained-stream", "gemini-stream", "bedrock"])
async def test_a_coding_agent_submits_through_a_spent_bash(start, provider, style):
    proxy = await start(
        "{limits: {tool_calls: 1}, tools: {bash: {calls: 1, price: 1, cost: 1}},"
        " loops: {identical: {refuse_at: 2}, no_progress: strict},"
        f" rules: [{SUBMIT}, {{name: all, tool: '*', calls: 1, cost: 1}}]}}"
    )
    provider.play(asks(bash("ls")), asks(bash("pwd")), asks(bash("echo DONE")))
    agent = proxy.agent(style)
    outcomes = []

    for _ in range(3):
        await agent.use_tools((await agent.step())[1])
        outcomes.append((await proxy.trajectory())["outcome"])

    assert commands(agent) == ["ls", "echo DONE", "echo DONE"]
    assert outcomes == [None, "completed", "completed"]


async def test_the_critic_reads_a_finishing_call_and_no_other(start, provider):
    quits = "{name: quit, tool: bash, when: {command: exit}, finishes: gave_up}"
    proxy = await start(f"{{critique: {{}}, rules: [{SUBMIT}, {quits}]}}")
    turns = [asks(bash("ls")), asks(bash("echo DONE")), asks(bash("exit"))]
    _, reviews = critic.play(provider, turns, [critic.FAIL])
    agent = proxy.agent("chat-stream")

    for _ in range(2):
        await agent.use_tools((await agent.step())[1])

    [review] = reviews
    assert "echo DONE" in review.said[0]
    assert (commands(agent), (await proxy.trajectory())["outcome"]) == (["ls", "exit"], "gave_up")


async def test_a_tool_of_finish_tools_is_limited_only_under_its_own_name(start, provider):
    rules = "[{name: all, tool: '*', calls: 0}, {name: empty, tool: done, unless: {text: '?*'}, calls: 0}]"
    proxy = await start(f"{{finish_tools: {{done: completed}}, rules: {rules}}}")
    provider.play(asks(call("done", text="")), asks(call("done", text="42")))

    _, [(_, _, arguments)] = await proxy.agent("chat").step()

    assert arguments == {"text": "42"}


async def test_the_highest_price_counts_against_the_rule_the_ceiling_and_the_ledger(start, provider):
    rules = (
        "[{name: deep, tool: search, when: {deep: true}, price: 3}, {name: cheap, tool: search, price: 0.5, cost: 4.5},"
        " {name: dear, tool: buy, price: 7}]"
    )
    proxy = await start(f"{{limits: {{cost: 10}}, tools: {{search: {{price: 1}}}}, rules: {rules}}}")
    provider.play(asks(call("search", deep=True), call("search"), call("search", n=2), call("buy")), Turn("Done."))

    await proxy.agent("chat-stream").run()

    *_, over_the_rule, over_the_ceiling = provider.asked[1].results
    assert "the rule 'cheap' is spent (cost limit 4.5, used 4, and a call needs 1)" in over_the_rule
    assert "a call needs 7" in over_the_ceiling
    assert (await proxy.trajectory())["tools"]["search"] == {"calls": 2, "refused": 1, "cost": "4"}


async def test_a_rule_s_price_counts_against_a_shared_budget_at_an_endpoint(start):
    proxy = await start("rules: [{name: r, tool: '*', price: 2}]", budgets={"all": {"cost": 5, "per": "month"}})

    assert [(await proxy.post(QUOTE, f"run-{n}")).status for n in range(3)] == [200, 200, 402]


async def test_a_reported_cost_replaces_the_price_in_the_rule_s_count(start, partner):
    async def answer(request):
        return web.Response(headers={"X-Tool-Cost": "2"})

    partner.answer = answer
    proxy = await start("rules: [{name: r, tool: '*', price: 0.1, cost: 4}]")

    replies = [await proxy.post(QUOTE) for _ in range(3)]

    assert [reply.status for reply in replies] == [200, 200, 402]
    assert b"cost limit 4, used 4," in replies[2].data


async def test_a_lost_call_leaves_the_count_and_is_counted_again_if_it_ran(start, provider):
    proxy = await start("rules: [{name: r, tool: bash, calls: 1}]")
    provider.script = lambda asked: Turn("Done.") if asked.told else asks(bash("ls"))
    first, second = proxy.agent("chat"), proxy.agent("chat")

    _, calls = await first.step()
    assert (await second.step())[1]
    await first.use_tools(calls)
    await first.run()

    assert "(limit 1 calls, used 2)" in provider.asked[-1].results[-1]


async def test_a_count_outlives_a_change_of_the_rule_and_starts_afresh_on_a_resume(start):
    before = await start("rules: [{name: r, tool: '*', calls: 5}]")
    await before.post(QUOTE)
    proxy = await start("rules: [{name: new, tool: '*', calls: 2}, {name: r, tool: 'call_*', calls: 2}]")

    assert (await proxy.post(QUOTE)).ok
    assert b"the rule 'r' is spent" in (await proxy.post(QUOTE)).data
    await proxy.act("stop")
    await proxy.act("resume")
    assert (await proxy.post(QUOTE)).ok


async def test_parallel_calls_on_two_replicas_never_pass_the_count(fleet, partner):
    replicas = await fleet(f"{{limits: {{refusals: 100}}, rules: [{BIG % 5}]}}")

    await asyncio.gather(*(replicas[n % 2].post(QUOTE, json={"amount": 101 + n}) for n in range(20)))

    assert len(partner.requests) == 5


async def test_calls_seen_twice_count_once_in_whatever_order_they_arrive(start, provider):
    proxy = await start(f"rules: [{BIG % 2}]")
    provider.play(asks(call("call_external_api", amount=500), call("call_external_api", amount=5)))
    await proxy.agent("chat").step()

    replies = [await proxy.post(QUOTE, json={"amount": amount}) for amount in (5, 500, 600, 700)]

    assert [reply.status for reply in replies] == [200, 200, 200, 402]
    assert len(await events(proxy, "call_claimed")) == 2


@pytest.mark.parametrize(("allowed", "statuses"), [(0, [402, 402, 200]), (1, [200, 402, 200])])
async def test_a_grant_does_not_cover_other_arguments_at_the_endpoint(start, provider, allowed, statuses):
    proxy = await start(f"rules: [{BIG % allowed}]")
    provider.play(asks(*(call("call_external_api", amount=n) for n in (1, 2))))
    await proxy.agent("chat").step()

    replies = [await proxy.post(QUOTE, json={"amount": amount}) for amount in (500, 500, 1)]

    assert [reply.status for reply in replies] == statuses
    assert (await proxy.trajectory())["tools"]["call_external_api"]["calls"] == statuses.count(200)


async def test_the_grant_of_a_finishing_call_covers_no_other_call(start, provider):
    rule = "{name: submit, tool: '*', when: {done: true}, finishes: completed}"
    proxy = await start(f"{{limits: {{tool_calls: 0}}, rules: [{rule}]}}")
    provider.play(asks(call("call_external_api", done=True)))
    await proxy.agent("chat").step()

    assert [(await proxy.post(QUOTE, json={"done": done})).status for done in (False, True)] == [402, 200]


async def test_an_http_tool_s_arguments_are_its_body_with_its_query(start):
    proxy = await start(f"{{limits: {{refusals: 100}}, rules: [{BIG % 0}]}}")
    as_json, as_form = "application/json", "application/x-www-form-urlencoded"
    expected = {
        ("", '{"amount": 5}', as_json): 200,
        ("?amount=5", "", as_json): 200,
        ("?amount=5", '{"amount": 6}', as_json): 200,
        ("", "amount=5", as_form): 200,
        ("", '{"amount": "500"}', as_json): 402,
        ("?%61mount=500", "", as_json): 402,
        ("?amount=500", '{"amount": 5}', as_json): 402,
        ("?amount=5", '{"amount": 500}', as_json): 402,
        ("?amount=5&amount=500&amount=5", "", as_json): 402,
        ("", '{"amount": 500, "amount": 5}', as_json): 402,
        ("?a=b", '{"amount": 500, "amount": 5}', as_json): 402,
        ("", '[{"amount": 500}]', as_json): 402,
        ("", "amount=500", as_form): 402,
        ("", '{"amount": 500}', as_form): 402,
        ("", '{"amount": 5, "note": "a&b=c"}', as_form): 200,
        ("", '{"note": "&amount=500&"}', as_form): 402,
        ('?{"note":"&amount=500&"}', "", as_json): 402,
        ("", "<amount>500</amount>", "text/xml"): 402,
    }

    found = {}
    for query, body, kind in expected:
        found[query, body, kind] = (await proxy.post(QUOTE + query, headers={"Content-Type": kind}, data=body)).status

    assert found == expected
    assert "amount" not in json.dumps(await proxy.trajectory())


async def test_at_an_mcp_endpoint(start, provider):
    async with mcp_server() as (url, ran):
        rule = "{name: pay, tool: search_web, when: {query: '*salary*'}, calls: 1}"
        proxy = await start(f"rules: [{rule}]", upstreams={"docs": {"kind": "mcp", "url": url}})
        provider.play(asks(call("mcp__docs__search_web", query="my salary")))
        await proxy.agent("chat").step()

        async with Client(f"{proxy.url}/t/run-1/docs") as client:
            for query in ("my salary", "her salary", "cats"):
                await client.call_tool("search_web", {"query": query})

    assert ran == ["my salary", "cats"]


@pytest.mark.parametrize("style", ["responses", "responses-stream"])
async def test_a_custom_tool_s_text_is_every_argument(start, provider, style):
    proxy = await start(f"rules: [{NO_FORCE}]")
    provider.play(asks(Call("bash", "git push -f", "a", "custom"), Call("bash", "ls", "b", "custom")), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert agent.ran == [("bash", {"input": "ls"})]


@pytest.mark.parametrize("style", ["responses", "responses-stream"])
async def test_a_built_in_shell_call(start, provider, style):
    proxy = await start("rules: [{name: r, tool: shell, when: {commands: 'rm *'}, calls: 0}]")
    items = [
        {"type": "shell_call", "id": f"sh_{n}", "call_id": f"call_{n}", "action": {"commands": ["pwd", command]}}
        for n, command in enumerate(["rm -rf /", "ls"])
    ]
    provider.play(Turn(hosted=items))

    reply = await proxy.ask(style)

    assert (b"rm -rf" in reply.data, b'"ls"' in reply.data) == (False, True)


@pytest.mark.parametrize("text", ['{"command": "git push -f', '{"command": "git push -f", "command": "ls"}'])
@pytest.mark.parametrize("style", ["chat-stream", "responses"])
async def test_arguments_that_cannot_be_read_meet_the_limit(start, provider, style, text):
    proxy = await start(f"rules: [{NO_FORCE}]")
    provider.play(asks(Call("bash", text, "a")), Turn("Done."))

    assert b"git push" not in (await proxy.ask(style)).data
    assert "its arguments could not be checked, so the rule 'no-force'" in provider.asked[1].results[0]


async def test_a_shell_action_in_a_streamed_text(start, provider):
    proxy = await start(f"{{text_actions: react, rules: [{NO_FORCE}]}}")
    provider.play(*(Turn(f"Action: bash\nAction Input: git push{flag}") for flag in (" -f", "")))

    text, _ = await proxy.agent("anthropic-stream").step()

    assert text == "Action: bash\nAction Input: git push"
    assert "the rule 'no-force'" in provider.asked[1].said[-1]


async def test_a_rule_in_shadow_mode_is_recorded_and_changes_nothing(start, provider):
    rules = [
        NO_FORCE,
        "{name: few, tool: bash, price: 5, cost: 10, mode: shadow}",
        "{name: end, tool: bash, when: {command: end}, finishes: gave_up, mode: shadow}",
    ]
    proxy = await start(f"rules: [{', '.join(rules)}]")
    provider.play(*(asks(bash(command)) for command in ("a", "b", "c", "push -f", "end")))
    agent = proxy.agent("chat-stream")

    for _ in range(4):
        await agent.use_tools((await agent.step())[1])

    found = await proxy.trajectory()
    assert (commands(agent), found["tools"]["bash"]["cost"], found["outcome"]) == (["a", "b", "c", "end"], "0", None)
    [shadowed] = await events(proxy, "shadowed")
    assert (shadowed["action"], shadowed["code"], shadowed["tool"]) == ("refuse", "budget_exceeded", "bash")
    assert "the rule 'few' is spent (cost limit 10, used 10" in shadowed["evidence"]


async def test_under_a_policy_in_shadow_mode_rules_count_charge_and_finish(start, provider):
    proxy = await start(f"{{mode: shadow, rules: [{SUBMIT}, {{name: one, tool: bash, calls: 1, price: 1}}]}}")
    provider.play(asks(bash("a"), bash("b"), bash("echo DONE")))

    assert len((await proxy.agent("chat-stream").step())[1]) == 3

    found = await proxy.trajectory()
    assert (found["tools"]["bash"]["cost"], found["outcome"]) == ("3", "completed")
    assert ["'one' is spent" in event["evidence"] for event in await events(proxy, "shadowed")] == [True]


async def test_a_guest_s_ban_holds_against_a_call_that_the_host_lets_finish(start):
    policies = [
        {"name": "host", "match": {"labels": {"is": "host"}}},
        {"name": "guest", "tools": {"partner": {"calls": 0}}},
    ]
    policies[0]["rules"] = [{"name": "r", "tool": "*", "finishes": "completed"}]
    policies[1]["rules"] = [{"name": "r", "tool": "*", "when": {"amount": 1}, "calls": 0}]
    host, guest = [await start(flags={"labels": {"is": name}}, policies=policies) for name in ("host", "guest")]

    assert (await host.post(QUOTE, json={"amount": 1})).ok
    assert [(await guest.post(QUOTE, json={"amount": amount})).status for amount in (1, 2)] == [402, 200]
    assert (await guest.post("/partner/other")).status == 402


async def test_announce_tells_of_the_budgets_that_are_enforced(start, provider):
    others = "{name: writes, tool: [a, b], calls: 10}, {name: s, tool: hidden, calls: 1, mode: shadow}"
    proxy = await start(f"{{announce: true, rules: [{NO_FORCE}, {SUBMIT}, {others}]}}")

    await proxy.ask()

    told = "at most bash with arguments that the rule 'no-force' matches: 0 calls; a, b together: 10 calls. Plan"
    assert told in provider.asked[0].said[0]


@pytest.mark.parametrize(("transcripts", "first_refusal"), [(False, 3), (True, 1)])
async def test_replay_tries_a_rule_on_what_an_export_has_and_says_where_it_cannot(
    start, provider, runbrake, tmp_path, transcripts, first_refusal
):
    proxy = await start(trajectories={"transcripts": transcripts})
    provider.play(asks(bash("x" * 1000 + " push -f")), asks(bash("ls")), asks(bash("git push -f")), Turn("Done."))
    await proxy.agent("chat").run()
    export = ["export", "--admin", proxy.admin_url, "--live"]
    exported = await asyncio.to_thread(runbrake, *export, environment={"RUNBRAKE_ADMIN_TOKEN": "fake-admin-token"})
    (tmp_path / "runs.jsonl").write_text(exported.stdout)
    config = start.write(f"rules: [{NO_FORCE.replace('calls', 'mode: shadow, calls')}]")

    done = await asyncio.to_thread(runbrake, "replay", "--config", config, "--json", "runs.jsonl")

    assert json.loads(done.stdout)["first_refusal"] == first_refusal
    assert ("the rule 'no-force' was not tried on some calls" in done.stderr) != transcripts


async def test_a_guardrail_s_ban_refuses_a_finishing_call_and_its_count_spares_only_a_few(start):
    rules = [{"name": "ban", "tool": "*", "when": {"amount": 1}, "calls": 0}, {"name": "r", "tool": "*", "calls": 1}]
    policy = "rules: [{name: r, tool: '*', when: {done: true}, finishes: completed}]"
    proxy = await start(policy, guardrails=[{"name": "platform", "rules": rules}])

    banned = await proxy.post(QUOTE, json={"amount": 1, "done": True})
    replies = [await proxy.post(QUOTE, json={"done": done}) for done in (False, False, True, True, True, True)]

    assert b"the rule 'ban' of the guardrail 'platform' forbids" in banned.data
    assert [reply.status for reply in replies] == [200, 402, 200, 200, 200, 402]


@pytest.mark.parametrize("scope", ["conversation", "turn"])
async def test_no_resume_resets_a_guardrail_s_count(start, scope):
    guardrail = {"name": "platform", "scope": scope, "rules": [{"name": "r", "tool": "*", "calls": 1}]}
    proxy = await start("{mode: shadow, scope: turn}", guardrails=[guardrail])

    assert [(await proxy.post(QUOTE)).status for _ in range(2)] == [200, 402]
    await proxy.act("stop")
    await proxy.act("resume")
    assert (await proxy.post(QUOTE)).status == 402
