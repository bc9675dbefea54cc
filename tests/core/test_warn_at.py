"""`limits.warn_at`: the model is told once that a limit is near."""

import json

import pytest

from tests.history.test_text_actions import PROMPT, ReAct, acting
from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.teams import TASK, member


def notices(provider):
    return [json.dumps(asked.history).count("[runbrake] budget_low:") for asked in provider.asked]


def reading(asked):
    return asks(call("read", page=asked.turns), thinking="Hm.")


async def test_the_notice_comes_once_and_stays_in_its_place(start, provider, style):
    proxy = await start("{limits: {steps: 5, warn_at: 60%}, announce: true}")
    provider.script = reading

    with pytest.raises(ERRORS, match="step_limit"):
        await proxy.agent(style).run()

    assert notices(provider) == [0, 0, 0, 1, 1]
    assert "has used 3 of 5 steps" in provider.asked[3].results[-1]
    provider.assert_history_only_grew()
    assert await proxy.metric("runbrake_notices_total", code="budget_low") == 1


@pytest.mark.parametrize(
    ("limit", "told"),
    [("tokens: 100k", "60000 of 100000 tokens"), ("cost: 0.3", "0.18"), ("duration: 100s", "60 of 100 seconds")],
)
async def test_each_limit_warns(start, provider, clock, limit, told):
    proxy = await start(f"limits: {{{limit}, warn_at: 0.5}}")

    def script(asked):
        clock.advance(30)
        turn = Turn("Done.") if asked.turns == 2 else asks(call("read"))
        turn.usage = {"prompt_tokens": 30_000, "completion_tokens": 0}
        return turn

    provider.script = script
    await proxy.agent("chat").run()

    assert notices(provider) == [0, 0, 1]
    assert told in provider.asked[2].results[-1]


@pytest.mark.parametrize("pad", [False, True], ids=["turns", "scratchpad"])
async def test_actions_in_text_get_it_too(start, provider, pad):
    proxy = await start("{limits: {steps: 4, warn_at: 50%}, text_actions: react}")
    provider.script = lambda asked: acting(f"query {len(provider.asked)}")

    with pytest.raises(ERRORS, match="step_limit"):
        await ReAct(proxy.agent("chat", prompt=PROMPT), pad).run()

    assert notices(provider) == [0, 0, 1, 1]


async def test_each_conversation_gets_its_own(start, provider):
    proxy = await start("{limits: {steps: 10, warn_at: 10%}, announce: true}")
    provider.play(asks(call("delegate", task=TASK)), asks(call("read"), thinking="Hm."), Turn("Done."))
    lead = member(proxy, "anthropic", "lead")
    lead.tools["delegate"] = lambda task: member(proxy, "anthropic", "worker", task).run()

    await lead.run()

    assert notices(provider) == [0, 1, 1, 1]
    assert all(b"[runbrake] budgets:" in asked.raw for asked in provider.asked)


async def test_a_new_turn_of_a_chat_is_warned_afresh(start, provider):
    agent = (await start("{scope: turn, limits: {steps: 2, warn_at: 50%}}")).agent("chat")

    for say in (None, "Again."):
        provider.play(asks(call("read")), Turn("Done."))
        await agent.run(say)

    assert notices(provider) == [0, 1, 1, 2]


@pytest.mark.parametrize(("setting", "event"), [("mode: shadow", "shadowed"), ("edit_history: false", "budget_low")])
async def test_it_is_only_recorded_where_nothing_may_be_rewritten(start, provider, setting, event):
    proxy = await start(f"{{limits: {{steps: 10, warn_at: 10%}}, {setting}}}")
    provider.script = lambda asked: reading(asked) if asked.turns < 3 else Turn("Done.")

    await proxy.agent("chat").run()

    assert notices(provider) == [0] * 4
    assert [each["type"] for each in (await proxy.trajectory())["events"]].count(event) == 1


def test_a_scenario_can_expect_it(runbrake, tmp_path):
    (tmp_path / "p.yaml").write_text("policies: [{name: p, limits: {steps: 4, warn_at: 50%}}]")
    steps = "[{call: read, repeat: 2}, {call: read, expect: notice budget_low}, {answer: Done.}]"
    (tmp_path / "p.test.yaml").write_text(f"scenarios: [{{name: low, steps: {steps}}}]")

    done = runbrake("test", "p.yaml")

    assert done.returncode == 0, done.stdout + done.stderr
