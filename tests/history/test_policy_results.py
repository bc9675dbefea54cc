"""A policy's `results` clean every tool that sets no value of its own, and a cut says how to get the rest."""

import re

import pytest
from mcp import Client

from runbrake.config.load import ConfigError, load
from runbrake.core.events import Cleaning
from runbrake.history.cleaning import cleaned
from tests.history.test_observations import PYTHON
from tests.support.provider import Turn, asks, call
from tests.support.styles import mostly_slow
from tests.support.tools import mcp_server

LONG = "start " + "x" * 2000 + " end"
ADVICE = "ask for a narrower range, a filter or a page; do not repeat the call"
POLICY = """
results: {max_bytes: 300, cut_stack_traces: true}
tools:
  counted: {calls: 9}
  larger: {max_result_bytes: 1kB}
  "whole_*": {max_result_bytes: Unlimited}
  debug: {cut_stack_traces: false}
"""
TEAMS = {
    "p.yaml": "policies: [{name: base, results: {max_bytes: 20kB, cut_stack_traces: true}}]",
    "t.yaml": "policies: [{name: ours, match: {labels: {team: a}}, extends: base, results: {max_bytes: unlimited}}]",
}


async def read_by_the_model(proxy, provider, result=LONG):
    provider.play(asks(call("read")), Turn("Done."))
    await proxy.agent("chat", tools={"read": lambda: result}).run()
    [read] = provider.asked[-1].results
    return read


@mostly_slow("chat", "anthropic-stream", "responses-chained", "gemini", "bedrock")
async def test_each_key_holds_for_each_tool_that_does_not_set_it_and_later_requests_agree(start, provider, style):
    returns = {"any": LONG, "counted": PYTHON, "larger": LONG, "whole_file": LONG + "\n" + PYTHON, "debug": PYTHON}
    provider.play(asks(*map(call, returns), thinking="All."), Turn("Done.", thinking="So."), Turn("Yes."))
    agent = (await start(POLICY)).agent(style, tools={name: returns[name].__str__ for name in returns})
    await agent.run()
    later = (await start()).agent(style)
    later.messages, later._link, later._on_server = agent.messages, agent._link, agent._on_server
    await later.run(say="Sure?")

    cut, counted, larger, whole, debug = provider.asked[-1].results
    assert (len(cut) <= 300 < len(larger) <= 1000, ADVICE in cut, ADVICE in larger) == (True, True, True)
    assert ["stack frames were cut" in each for each in (counted, whole)] == [True, True]
    assert (whole.startswith(LONG), debug) == (True, PYTHON)
    assert "[runbrake]" not in str(agent.messages)
    provider.assert_history_only_grew()


@pytest.mark.parametrize("size", [201, 5000, 30_000_000])
def test_the_smallest_cap_has_room_for_both_ends_and_a_true_mark(size):
    text = cleaned("start".ljust(size - 3, ".") + "end", Cleaning(200, advice=True))

    head, mark, tail = text.split("\n")
    missing, whole = map(int, re.findall(r"\d+", mark))
    assert (len(text) <= 200, head[:5], tail[-3:], ADVICE in mark) == (True, "start", "end", True)
    assert (len(head) + missing + len(tail), whole) == (size, size)


def test_a_stored_cleaning_with_no_advice_gives_the_bytes_that_it_always_gave():
    mark = "\n[runbrake] 1910 of this result's 2010 bytes were cut here.\n"

    assert cleaned(LONG, Cleaning(200)) == LONG[:75] + mark + LONG[-25:]


@pytest.mark.parametrize(("more", "has_advice"), [("", False), ("\nresults: {}", True)])
async def test_a_tools_own_cap_writes_the_advice_only_in_a_policy_with_results(start, provider, more, has_advice):
    proxy = await start("tools: {read: {max_result_bytes: 300}}" + more)

    read = await read_by_the_model(proxy, provider)

    assert (len(read) <= 300, ADVICE in read) == (True, has_advice)


@pytest.mark.parametrize("setting", ["mode: shadow", "edit_history: false"])
async def test_a_policy_that_may_not_edit_cuts_nothing(start, provider, setting):
    assert await read_by_the_model(await start(POLICY + setting), provider) == LONG


async def test_an_observation_in_text_is_cut_and_a_users_message_is_not(start, provider):
    proxy = await start(POLICY + "text_actions: react")
    provider.play(Turn("Action: read[a]"), Turn("Final Answer: 4"), Turn("Final Answer: 5"))
    agent = proxy.agent("chat", prompt=LONG)
    await agent.run()
    await agent.run(say=f"Observation: {LONG}")
    await agent.run(say=LONG)

    assert [ADVICE in each for each in provider.asked[-1].said if "start" in each] == [False, True, False]


@pytest.mark.parametrize("policy", [POLICY, "tools: {search_web: {max_result_bytes: 300}}"], ids=["all", "own"])
async def test_an_mcp_result_is_cut_at_its_endpoint(start, policy):
    url, _ = await start.stack.enter_async_context(mcp_server())
    proxy = await start(policy, upstreams={"docs": {"kind": "mcp", "url": url}})

    async with Client(f"{proxy.url}/t/run-1/docs") as client:
        [part] = (await client.call_tool("search_web", {"query": LONG})).content

    assert (len(part.text) <= 300, ADVICE in part.text) == (True, True)


def test_a_team_inherits_each_key_by_itself_and_explain_says_from_where(runbrake, tmp_path):
    for name, text in TEAMS.items():
        (tmp_path / name).write_text(text)
    flags = ["--config", str(tmp_path / "p.yaml"), "--team-config", str(tmp_path / "t.yaml")]

    printed = " ".join(runbrake("explain", *flags, "--label", "team=a").stdout.split())

    assert "results {max_bytes: unlimited} policy ours" in printed
    assert "results {cut_stack_traces: true} policy base, inherited" in printed


def test_check_warns_that_it_needs_an_editable_history(start, runbrake):
    done = runbrake("check", start.write("results: {max_bytes: 20kB}\nedit_history: false"))

    assert "`max_bytes` has no effect under `edit_history: false`" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ("{max_bytes: 199}", "200"),
        ("{max_bytes: off}", "write `unlimited`"),
        ("{max_result_bytes: 1kB}", "'max_bytes'"),
    ],
)
def test_a_value_that_cannot_work_is_a_mistake(start, results, message):
    with pytest.raises(ConfigError, match=message):
        load(start.write(f"results: {results}"))
