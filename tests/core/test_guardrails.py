"""A guardrail holds on top of the policy, whatever the policy, the agent or an operator does."""

import asyncio
import json
import sys
from decimal import Decimal

import pytest

from tests.core.test_trees import outcome
from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.proxy import free_port, request_body

QUOTE = "/partner/v1/quote"
NO_FORCE = {"name": "no-force", "tool": "bash", "when": {"command": "*--force*"}, "calls": 0}
CHILD = {"X-Parent-Trajectory-Id": "run-1"}


@pytest.fixture
def guarded(start):
    """Starts a proxy with one guardrail, whose settings are the keywords."""

    def guarded(policy="", flags=None, **settings):
        return start(policy, flags, guardrails=[{"name": "platform", **settings}])

    return guarded


def details(reply):
    document = json.loads(reply.data)
    return document.get("runbrake") or document["error"]["runbrake"]


async def outcomes(proxy, count, **options):
    return [outcome(await proxy.ask(prompt=f"message {number}", **options)) for number in range(count)]


@pytest.mark.parametrize(
    "policy",
    ["limits: {steps: 99}", "mode: shadow", "scope: turn", "{on_limit: wrap_up, limits: {steps: 2}}"],
)
async def test_its_steps_stop_a_run_and_the_stop_names_it(guarded, provider, policy):
    proxy = await guarded(policy, limits={"steps": 2})

    assert await outcomes(proxy, 4) == [200, 200, "step_limit", "step_limit"]

    stop = await proxy.ask()
    assert b"under the guardrail 'platform', it has used 2 of 2 steps" in stop.data
    assert (details(stop)["guardrail"], len(provider.asked)) == ("platform", 2)


async def test_a_tighter_policy_stops_first_and_wraps_up_within_it(guarded, provider):
    proxy = await guarded("{limits: {steps: 1}, on_limit: wrap_up}", limits={"steps": 3})

    assert await outcomes(proxy, 2) == ["step_limit" if n else 200 for n in range(2)]
    assert ("guardrail" in details(await proxy.ask()), len(provider.asked)) == (False, 2)

    await proxy.act("resume")
    await outcomes(proxy, 3)
    assert len(provider.asked) == 3


async def test_a_wrap_up_gets_no_step_beyond_it(guarded, provider):
    proxy = await guarded("{limits: {refusals: 0}, on_limit: wrap_up}", limits={"steps": 1}, rules=[NO_FORCE])
    provider.play(asks(call("bash", command="--force")), Turn("I was stopped."))

    stop = await proxy.ask()

    assert (outcome(stop), len(provider.asked)) == ("refusal_limit", 1)
    assert b"refused by the guardrail 'platform'" in stop.data


async def test_no_resume_raises_it_but_an_edit_of_the_config_does(guarded):
    proxy = await guarded(limits={"steps": 1})
    await outcomes(proxy, 2)

    answer = await proxy.act("resume")

    assert (answer["guardrail"], answer["notice"].startswith("no resume raises a guardrail")) == ("platform", True)
    assert await outcomes(proxy, 1) == ["step_limit"]
    raised = await guarded(limits={"steps": 2})
    await raised.act("resume")
    assert await outcomes(raised, 2) == [200, "step_limit"]


@pytest.mark.parametrize("scope", ["conversation", "turn"])
async def test_its_own_scope_starts_its_counts_afresh_and_a_resume_does_not(guarded, provider, scope):
    rule = {"name": "one", "tool": "search", "calls": 1}
    proxy = await guarded(f"scope: {scope}", scope="turn", limits={"steps": 3}, rules=[rule])
    provider.script = lambda asked: asks(call("search"))
    agent = proxy.agent("chat")
    with pytest.raises(ERRORS):
        await agent.run()
    await proxy.act("resume")
    with pytest.raises(ERRORS):
        await agent.run()
    assert (len(provider.asked), len(agent.ran)) == (3, 1)

    with pytest.raises(ERRORS):
        await agent.run("Try again.")

    assert (len(provider.asked), len(agent.ran)) == (6, 2)


async def test_its_ban_holds_in_every_format_under_a_policy_in_shadow_mode(guarded, provider, style):
    proxy = await guarded("{mode: shadow, finish_tools: {bash: completed}}", rules=[NO_FORCE])
    provider.play(asks(call("bash", command="git push --force")), asks(call("bash", command="ls")), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert agent.ran == [("bash", {"command": "ls"})]
    [refused] = [event for event in (await proxy.trajectory())["events"] if event["type"] == "call_refused"]
    assert (refused["guardrail"], "of the guardrail 'platform'" in refused["observation"]) == ("platform", True)


async def test_where_the_history_may_not_be_edited_its_refusal_is_a_stop(guarded, provider):
    proxy = await guarded("{mode: shadow, edit_history: false}", rules=[NO_FORCE])
    provider.play(asks(call("bash", command="git push --force")))

    stop = await proxy.ask()

    assert (outcome(stop), details(stop)["guardrail"], len(provider.asked)) == ("refusal_limit", "platform", 1)


@pytest.mark.parametrize(("limits", "refused"), [({"steps": 99}, 8), ({"refusals": 1}, 2)])
async def test_it_limits_refusals_only_if_it_says_so(guarded, provider, limits, refused):
    proxy = await guarded("{scope: turn, limits: {refusals: 7}}", limits=limits, rules=[NO_FORCE])
    provider.play(asks(call("bash", command="--force")))

    assert (outcome(await proxy.ask()), len(provider.asked)) == ("refusal_limit", refused)

    await proxy.ask(prompt="A new turn")
    assert len(provider.asked) == (2 if "refusals" in limits else 16)


async def test_its_tool_calls_and_its_price_hold_at_an_endpoint(guarded, partner):
    rule = {"name": "dear", "tool": "call_*", "price": 1}
    policy = "tools: {call_external_api: {price: 0, repeatable: true}}"
    for trajectory, limits in enumerate([{"tool_calls": 2}, {"cost": 2}]):
        proxy = await guarded(policy, limits=limits, rules=[rule])
        replies = [await proxy.post(QUOTE, f"run-{trajectory}") for _ in range(3)]
        assert [reply.status for reply in replies] == [200, 200, 402]
        assert (details(replies[-1])["guardrail"], b"guardrail 'platform'" in replies[-1].data) == ("platform", True)


async def test_a_spent_count_lets_a_run_finish_but_not_by_calling_everything_a_finish(guarded, partner):
    proxy = await guarded("finish_tools: {call_external_api: completed}", limits={"tool_calls": 1})
    assert [(await proxy.post(QUOTE)).status for _ in range(5)] == [200] * 4 + [402]


async def test_its_cost_is_a_ceiling_for_parallel_calls_and_for_children_under_no_guardrail(guarded, start, provider):
    match = {"labels": {"team": "a"}}
    parent = await guarded("scope: turn", {"labels": {"team": "a"}}, match=match, limits={"cost": 0.05})
    child = await start()
    provider.play(Turn("Done.", output=1000))
    await outcomes(parent, 2, max_tokens=1000)

    replies = await asyncio.gather(*(child.ask("chat", f"child-{n}", CHILD, max_tokens=1000) for n in range(6)))

    assert Decimal("0.045") < provider.bill <= Decimal("0.05")
    stops = [details(reply) for reply in replies if not reply.ok]
    assert {(stop["outcome"], stop["ancestor"], stop["guardrail"]) for stop in stops} == {
        ("cost_limit", "run-1", "platform")
    }


async def test_its_duration_counts_across_turns_and_binds_children_and_a_wrap_up(guarded, provider, clock):
    proxy = await guarded("{scope: turn, on_limit: wrap_up, limits: {duration: 50s}}", limits={"duration": "60s"})
    await proxy.ask()
    clock.advance(40)
    assert await outcomes(proxy, 1) == [200]
    clock.advance(21)

    replies = [await proxy.ask("chat", "child", CHILD), await proxy.ask()]

    assert [(outcome(reply), details(reply)["guardrail"]) for reply in replies] == [("time_limit", "platform")] * 2
    assert len(provider.asked) == 2


async def test_a_critic_keeps_to_its_models_and_a_revision_to_its_steps(guarded, provider):
    proxy = await guarded("critique: {model: dear-model}", models=["test-*"])
    assert b"guardrail 'platform' does not allow 'dear-model'" in (await proxy.ask()).data
    assert details(await proxy.ask("chat", "run-2", model="other"))["guardrail"] == "platform"
    assert len(provider.asked) == 1

    proxy = await guarded("critique: {revisions: 2}", limits={"steps": 1})
    provider.play(Turn("A draft."), Turn('{"pass": false, "reasons": ["No."]}'))
    assert (outcome(await proxy.ask("chat", "run-3")), len(provider.asked)) == ("step_limit", 3)


@pytest.mark.parametrize(
    ("path", "body", "error"),
    [
        ("/openai/v1/images/generations", {"prompt": "A cat"}, "unenforceable"),
        ("/openai/v1/chat/completions", request_body("chat") | {"model": "unheard-of"}, "unpriced_model"),
    ],
)
async def test_what_cannot_be_metered_or_priced_does_not_pass_its_ceiling(guarded, provider, path, body, error):
    proxy = await guarded("mode: shadow", limits={"cost": 1})

    reply = await proxy.post(path, json=body)

    assert (details(reply)["error"], details(reply)["guardrail"]) == (error, "platform")
    assert provider.asked + provider.other == []


async def test_a_run_keeps_it_when_the_agent_drops_the_header_or_its_policy_leaves_the_config(start):
    guardrails = [{"name": "platform", "match": {"headers": {"X-Tier": "free"}}, "limits": {"steps": 2}}]
    before = await start(guardrails=guardrails)
    after = await start(guardrails=guardrails, policies=[{"name": "another"}])
    await before.ask(headers={"x-tier": "free"})

    assert await outcomes(after, 2) == [200, "step_limit"]
    assert await outcomes(after, 3, trajectory="run-2") == [200] * 3


async def test_a_run_loses_it_when_it_leaves_the_config(guarded, start):
    await (await guarded(limits={"steps": 1})).ask()
    assert await outcomes(await start(), 2) == [200, 200]


@pytest.mark.parametrize("case", ["the opener's", "only in the opener's config", "the guest's"])
async def test_it_binds_a_guest(start, case):
    team = "b" if case == "the guest's" else "a"
    guardrails = [{"name": "platform", "match": {"labels": {"team": team}}, "limits": {"steps": 2}}]
    host = await start("", {"labels": {"team": "a"}}, guardrails=guardrails)
    guest = await start("", {"labels": {"team": "b"}}, guardrails=[] if "only" in case else guardrails)
    await host.ask()

    assert await outcomes(guest, 2) == [200, "step_limit"]


async def test_in_shadow_mode_it_only_records(guarded, provider):
    proxy = await guarded("critique: {}", mode="shadow", limits={"steps": 1}, rules=[NO_FORCE])
    provider.play(asks(call("bash", command="--force")), Turn("Done."), Turn('{"pass": true}'))
    agent = proxy.agent("chat-stream")

    await agent.run()

    run = await proxy.settled()
    acts = [(each["action"], "'platform'" in each["evidence"]) for each in run["events"] if each["type"] == "shadowed"]
    assert (acts, run["outcome"]) == ([("refuse", True), ("stop", True)], "completed")
    assert (len(agent.ran), len(provider.asked)) == (1, 3)


async def test_the_model_is_told_of_its_limits(guarded, provider):
    proxy = await guarded("{announce: true, limits: {steps: 99}}", limits={"steps": 4, "warn_at": "50%"})
    provider.play(asks(call("a")), asks(call("b")), Turn("Done."))

    await proxy.agent("chat").run()

    read = json.dumps(provider.asked[-1].body)
    assert ("at most 4 steps" in read, "used 2 of 4 steps" in read) == (True, True)


def test_it_applies_in_run_with_a_teams_policy(runbrake, tmp_path):
    upstreams = {"openai": {"kind": "openai", "url": f"http://127.0.0.1:{free_port()}"}}
    guardrails = [{"name": "platform", "limits": {"steps": 0}}]
    config = {"upstreams": upstreams, "guardrails": guardrails, "policies": [{"name": "p"}]}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    (tmp_path / "t.yaml").write_text("policies: [{name: ours, mode: shadow}]")
    url = "os.environ['OPENAI_BASE_URL'] + '/chat/completions'"
    agent = f"import os, urllib.request as r; r.urlopen({url}, {json.dumps(request_body('chat')).encode()!r})"

    ran = runbrake("run", "--config", "c.yaml", "--team-config", "t.yaml", "--", sys.executable, "-c", agent)

    assert "step_limit: under the guardrail 'platform', it has used 0 of 0 steps" in ran.stderr
    assert "policy ours, 0 steps" in ran.stderr


def test_it_applies_in_test_and_replay(runbrake, tmp_path):
    guardrail = {"name": "platform", "match": {"labels": {"team": "a"}}, "rules": [NO_FORCE]}
    (tmp_path / "c.yaml").write_text(json.dumps({"guardrails": [guardrail], "policies": [{"name": "p"}]}))
    step = {"call": "bash", "arguments": {"command": "--force"}}
    scenarios = [
        {"name": "bound", "labels": {"team": "a"}, "steps": [step | {"expect": "refused"}]},
        {"name": "free", "steps": [step | {"expect": "granted"}]},
    ]
    (tmp_path / "c.test.yaml").write_text(json.dumps({"scenarios": scenarios}))
    function = {"name": "bash", "arguments": json.dumps(step["arguments"])}
    turn = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    (tmp_path / "r.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "Go"}, turn]}))

    assert runbrake("test", "c.yaml").stdout.endswith("2 passed, 0 failed\n")
    replayed = runbrake("replay", "--config", "c.yaml", "--label", "team=a", "--json", "r.jsonl")
    assert "the guardrail 'platform'" in json.loads(replayed.stdout)["evidence"]["reason"]


@pytest.mark.parametrize(("limits", "asked"), [({"steps": 50}, 11), ({"steps": 50, "refusals": 12}, 13)])
async def test_a_model_that_insists_on_a_banned_call_is_not_asked_for_ever_in_shadow_mode(
    start, provider, limits, asked
):
    guardrail = {"name": "platform", "limits": limits, "rules": [{"name": "ban", "tool": "rm", "calls": 0}]}
    proxy = await start("mode: shadow", guardrails=[guardrail])
    provider.script = lambda _: asks(call("rm"))

    stop = json.loads((await proxy.ask()).data)["runbrake"]

    assert (stop["outcome"], stop["guardrail"], len(provider.asked)) == ("refusal_limit", "platform", asked)


async def test_a_policy_s_rule_of_the_same_name_has_a_count_of_its_own(start, provider):
    guardrail = {"name": "platform", "rules": [{"name": "once", "tool": "a", "calls": 1}]}
    proxy = await start("rules: [{name: once, tool: b, calls: 1}]", guardrails=[guardrail])
    provider.play(asks(*map(call, "baba")))

    reply = json.loads((await proxy.ask()).data)["choices"][0]["message"]

    assert [each["function"]["name"] for each in reply["tool_calls"]] == ["b", "a"]
