"""Each recipe of docs/recipes.md, read from the page and run with an official SDK."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))


def recipe(title):
    [section] = [text for heading, text in SECTIONS.items() if heading.startswith(title)]
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])


def at_a_price(provider, dollars):
    """Make each step cost so much, at a rate that is all in the output, and return the config's prices."""
    provider.script = lambda asked: asks(call("read", page=asked.turns), output=4000)
    return {"test-model": {"input": 0, "output": dollars * 250}}


async def steps_until(agent, stop):
    with pytest.raises(ERRORS, match=stop):
        await agent.run()
    return len(agent.ran)


async def test_no_force_push(start, provider, style):
    commands = ["git push origin main --force", "git push origin fix"]
    provider.play(*(asks(call("bash", command=command)) for command in commands), Turn("Done."))
    agent = (await start(**recipe("No force push"))).agent(style)

    assert await agent.run() == "Done."
    assert agent.ran == [("bash", {"command": commands[1]})]
    assert re.search("no-force-push.*Push to a new branch.", provider.asked[1].results[-1])


async def test_ten_writes(start, provider):
    tools = ["create_ticket", "update_ticket", "read_ticket"] * 6
    provider.play(*(asks(call(tool, number=number)) for number, tool in enumerate(tools)), Turn("Done."))
    agent = (await start(**recipe("Ten writes"))).agent("anthropic-stream")

    await agent.run()

    assert [name for name, _ in agent.ran] == [*tools[:15], "read_ticket"]


async def test_submitting_through_a_spent_tool(start, provider):
    proxy = await start(**recipe("An agent can submit"))
    work = [call("bash", command=f"cat {number}") for number in range(51)]
    provider.play(asks(*work), asks(call("bash", command="echo DONE")))
    agent = proxy.agent("chat")

    for _ in range(2):
        await agent.use_tools((await agent.step())[1])

    assert [arguments["command"] for _, arguments in agent.ran[49:]] == ["cat 49", "echo DONE"]
    assert (await proxy.trajectory())["outcome"] == "completed"


async def test_a_cap_that_no_team_can_raise(start, provider, tmp_path):
    (tmp_path / "team.yaml").write_text("policies: [{name: greedy, limits: {cost: 99999}}]")
    config = recipe("No team may raise") | {"prices": at_a_price(provider, 4)}
    proxy = await start.process(arguments=["--team-config", str(tmp_path / "team.yaml")], **config)

    assert await steps_until(proxy.agent("responses", max_output_tokens=4000), "cost_limit.*platform") == 5


async def test_a_typo_blocks_nobody_else(start, provider, tmp_path):
    assert "--team-config" in SECTIONS["One team's typo blocks nobody else"]
    team = tmp_path / "team.yaml"
    team.write_text("policies: [{name: ours, limits: {steps: 3}}]")
    proxy = await start.process(arguments=["--team-config", str(team)])
    platform = Path(proxy.arguments[1])
    provider.script = lambda asked: asks(call("read", page=asked.turns))

    team.write_text("policies: [{name: ours, limits: {step: 9}}]")
    await eventually(lambda: proxy.logged("config_reload_failed"))
    platform.write_text(platform.read_text() + "guardrails: [{name: short, limits: {steps: 2}}]")
    await eventually(lambda: proxy.logged("config_reloaded"))

    assert await steps_until(proxy.agent("chat"), "step_limit.*guardrail 'short'") == 2
    assert (await proxy.trajectory())["policy"] == "ours"


async def test_a_budget_for_each_end_user(start, provider, clock):
    proxy = await start(**recipe("$2 a day"), prices=at_a_price(provider, 1))
    agents = [proxy.agent("chat", None, user=name) for name in ("ann", "ann", "bo")]

    assert [await steps_until(agent, "user-day") for agent in agents] == [2, 0, 2]
    assert await steps_until(proxy.agent("chat", None), "no_budget_value") == 0


async def test_a_sliding_window(start, provider, clock):
    proxy = await start(**recipe("At most $5"), prices=at_a_price(provider, 1))
    agent = proxy.agent("gemini")

    ran = []
    for minutes in (0, 9, 3):
        clock.advance(60 * minutes)
        ran.append(await steps_until(agent, "burst"))

    assert ran == [5, 5, 10]


async def test_one_team_gets_more(start, provider, clock):
    config = recipe("Research gets more") | {"prices": at_a_price(provider, 100)}
    proxies = [await start(flags={"labels": {"team": team}}, **config) for team in ("research", "sales")]

    assert [await steps_until(proxy.agent("chat", None), "team-day") for proxy in proxies] == [5, 2]


async def test_a_count_of_calls_across_runs(start, provider, clock):
    proxy = await start(**recipe("100 emails"))
    emails = [call("send_email", to=number) for number in range(60)]
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(*emails)
    agents = [proxy.agent("chat", name) for name in ("run-1", "run-2")]

    assert [(await agent.run(), len(agent.ran)) for agent in agents] == [("Done.", 60), ("Done.", 40)]


@pytest.mark.parametrize("team", [None, "research", "support"])
def test_the_worked_platform_has_no_warning_and_passes_its_scenarios(runbrake, team):
    folder = Path(__file__).parents[2] / "policies/platform"
    configs = [folder / "platform.yaml"]
    if team:
        configs += ["--team-config", folder / f"teams/{team}.yaml"]

    for done in (runbrake("check", "--strict", *configs), runbrake("test", *configs)):
        assert done.returncode == 0, done.stdout + done.stderr
