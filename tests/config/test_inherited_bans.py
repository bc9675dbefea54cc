"""A ban is never lost by inheritance, and `check` names a ban or a budget that another entry hides."""

import sys
from fnmatch import fnmatchcase
from itertools import pairwise, product
from pathlib import Path
from random import Random

import pytest
import yaml

from runbrake.cli.main import main
from runbrake.config import globs
from runbrake.config.load import load
from runbrake.money import UNIT
from tests.offline.test_replay import recording
from tests.support.provider import Turn, asks, call

BASE = 'tools: {delete_tmp: {calls: 3}, "delete_*": {calls: 0}}'
ADDITIONS = [
    'tools: {"*": {max_result_bytes: 20000}}',
    'tools: {"*": {calls: 10}}',
    "tools: {delete_db: {price: 0.01}}",
    'tools: {"*_db": {calls: 5}}',
    'tools: {"delete_d?": {repeatable: true}}',
    "finish_tools: {delete_db: completed}",
]


def family(*settings):
    """Make a chain of policies from the first ancestor down. The last, `p0`, is listed first and so is matched."""
    policies = [{"name": f"p{at}", **(yaml.safe_load(text) or {})} for at, text in enumerate(reversed(settings))]
    for child, parent in pairwise(policies):
        child["extends"] = parent["name"]
    return policies


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*settings):
        Path("c.yaml").write_text(yaml.safe_dump({"policies": family(*settings)}, sort_keys=False))
        return Path("c.yaml")

    return write


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setattr("gc.set_threshold", lambda _: None)  # it would outlast the command

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["runbrake", *map(str, arguments)])
        return main(), *capsys.readouterr()

    return command


def deletes(asked):
    if asked.turns < 2:
        return asks(call(["delete_tmp", "delete_db"][asked.turns]))
    return Turn("Done.")


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
@pytest.mark.parametrize("addition", ADDITIONS)
async def test_a_banned_call_does_not_reach_the_agent(start, provider, style, addition):
    proxy = await start(policies=family(BASE, "", addition))
    provider.script = deletes
    agent = proxy.agent(style)

    await agent.run()

    assert [name for name, _ in agent.ran] == ["delete_tmp"]
    assert "delete_db" in provider.asked[-1].results[-1]
    assert "not allowed here" in provider.asked[-1].results[-1]
    assert await proxy.metric("runbrake_tool_rule_matches_total", policy="p0", rule="delete_*") == 1


async def test_a_banned_call_does_not_reach_its_endpoint(start):
    proxy = await start(policies=family('tools: {"call_*": {calls: 0}}', "tools: {call_external_api: {timeout: 5s}}"))

    await proxy.post("/partner/v1/quote", json={})

    assert (await proxy.trajectory())["tools"]["call_external_api"] == {"calls": 0, "refused": 1, "cost": "0"}


async def test_shadow_mode_records_the_ban_and_charges_the_call(start, provider):
    proxy = await start(policies=family(BASE, "{mode: shadow, tools: {delete_db: {price: 0.01}}}"))
    provider.script = deletes

    await proxy.agent("chat").run()

    run = await proxy.trajectory()
    assert run["tools"]["delete_db"] == {"calls": 1, "refused": 0, "cost": "0.01"}
    assert [event["tool"] for event in run["events"] if event["type"] == "shadowed"] == ["delete_db"]


async def test_the_announcement_names_the_ban(start, provider):
    proxy = await start(policies=family(BASE, '{announce: true, tools: {"*": {calls: 10}}}'))

    await proxy.ask()

    assert b"delete_*: 0 calls" in provider.asked[0].raw


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        # The same key, an exact name and a narrower glob each lift a ban, at any depth.
        (['"d_*": {calls: 0}', '"d_*": {calls: 2}'], {"d_a": 2}),
        (['"d_*": {calls: 0}', "d_a: {calls: 2}", '"*": {calls: 9}'], {"d_a": 2, "d_b": 0, "x": 9}),
        (['"d_*": {calls: 0}', "", '"d_[ab]*": {calls: 2}'], {"d_a": 2, "d_c": 0}),
        # A lift or an exception keeps its count under a wider entry, unless that one is tighter.
        (['"d_*": {calls: 0}', '"*": {price: 1}, "d_a*": {calls: 2}', ""], {"d_a": 2, "d_b": 0, "x": None}),
        (['"d_a*": {calls: 2}, "d_*": {calls: 0}', '"*": {calls: 9}'], {"d_a": 2, "d_b": 0}),
        (['"d_a*": {calls: 2}, "d_*": {calls: 0}', '"*": {calls: 1}'], {"d_a": 1, "d_b": 0}),
        (['"d_a*": {calls: 2}, "d_*": {calls: 0}', '"*": {calls: 0}'], {"d_a": 0}),
        # So it does when a policy adds a setting to the ban, unless it writes the ban again.
        (['"d_a*": {calls: 2}, "d_*": {calls: 0}', '"d_*": {price: 1}', ""], {"d_a": 2, "d_b": 0}),
        (['"d_*": {calls: 0}', '"d_*": {price: 1}, "d_a*": {calls: 2}'], {"d_a": 2, "d_b": 0}),
        (['"d_a*": {calls: 2}, "d_*": {calls: 0}', '"d_*": {calls: 0}', ""], {"d_a": 0}),
        # An exception that overlaps a ban changes nothing outside it.
        (['"*_a": {calls: 5}, "d_*": {calls: 0}', '"*": {calls: 1}'], {"d_a": 1, "d_b": 0, "x_a": 1}),
        # Each ban must be lifted by itself.
        (['"d_*": {calls: 0}, "*_b": {calls: 0}', '"d_*": {calls: 2}'], {"d_a": 2, "d_b": 0}),
        (['"*": {calls: 0}, "d_*": {calls: 0}', '"*": {calls: 2}'], {"d_a": 0, "x": 2}),
        (['"d_*": {calls: 0}, "*_b": {calls: 0}', '"d_*": {calls: 2}', '"*_b": {calls: 4}'], {"d_a": 2, "d_b": 4}),
        # Overriding an entry that lifted nothing lifts nothing.
        (['"d_*": {calls: 0}', '"*": {calls: 9}', '"*": {calls: 20}'], {"d_a": 0, "x": 20}),
        (['"d_*": {calls: 0}, "d_a*": {calls: 2}', '"d_a*": {price: 1}'], {"d_a": 0}),
        (['"d_*": {calls: 0}', '"d_*": {calls: 2}', '"d_*": {calls: 0}', '"*": {calls: 9}'], {"d_a": 0}),
    ],
)
def test_what_lifts_a_ban(write, tables, expected):
    policy = load(write(*(f"tools: {{{table}}}" for table in tables))).config.policies[0]

    assert {name: policy.tool(name).calls for name in expected} == expected


def test_an_ancestors_own_finish_tool_is_not_banned(write):
    base = '{tools: {"*": {calls: 0}}, finish_tools: {done: completed}}'
    child = "{tools: {read: {price: 1}}, finish_tools: {quit: gave_up}}"
    policy = load(write(base, child)).config.policies[0]

    assert [policy.tool(name).calls for name in ("done", "quit", "read")] == [None, 0, 0]
    assert policy.tool("read").price == UNIT


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (['tools: {"*": {calls: 9}, "d_*": {calls: 0}}'], "'*' hides the ban 'd_*'"),
        (['tools: {"*_db": {price: 1}, "d_*": {calls: 0}}', ""], "'*_db' hides the ban 'd_*'"),
        (['tools: {"d_*": {calls: 0}, d_a: {price: 1}}'], "'d_a' hides the ban 'd_*'"),
        (["tools: {d_a: {price: 1}}", 'tools: {"d_*": {calls: 0}}'], "'d_a' hides the ban 'd_*'"),
        (['tools: {"g*": {calls: 3}}', 'tools: {"*": {price: 1}}'], "'*' hides the inherited `calls` of 'g*'"),
        (['tools: {"g*": {calls: 3}}', "", 'tools: {"*x": {calls: 9}}'], "'*x' hides the inherited `calls` of 'g*'"),
        (['tools: {"g*": {cost: 3, price: 1}}', "tools: {go: {calls: 1}}"], "'go' hides the inherited `cost` of 'g*'"),
        (['tools: {"*": {calls: 0}}', "finish_tools: {done: completed}"], "under the inherited ban '*'"),
    ],
)
def test_check_names_the_hidden_entry(write, command, settings, warning):
    status, _, complaints = command("check", write(*settings))

    assert status == 0
    [line] = complaints.splitlines()
    assert line.startswith("c.yaml:")
    assert warning in line


@pytest.mark.parametrize(
    "settings",
    [
        [BASE, 'tools: {"*": {calls: 10}}'],
        ['tools: {"get_*": {calls: 5}, read: {calls: 1}, "*": {calls: 0}}'],
        ['tools: {"g*": {calls: 3}}', 'tools: {"go*": {calls: 9}, "r*": {price: 1}}'],
        ['tools: {"g*": {calls: 3}}', 'tools: {"*": {calls: 2}}'],
    ],
)
def test_check_is_silent_when_nothing_is_lost(write, command, settings):
    status, _, complaints = command("check", write(*settings))

    assert (status, complaints) == (0, "")


@pytest.mark.parametrize(
    ("addition", "is_kept"),
    [('tools: {"read_*": {price: 1}, delete_x: {calls: 1}}', True), ('tools: {"*": {calls: 10}}', False)],
)
def test_the_revision_changes_only_with_the_meaning(write, monkeypatch, addition, is_kept):
    path = write(BASE, addition)
    revision = load(path).config.revision
    monkeypatch.setattr("runbrake.config.bans.inherit", lambda config, _: config)

    assert (load(path).config.revision == revision) is is_kept


def test_a_scenario_meets_the_ban(write, command):
    steps = "[{call: delete_tmp, expect: granted}, {call: delete_db, expect: refused budget_exceeded}]"
    path = write(BASE, ADDITIONS[0])
    Path("c.test.yaml").write_text(f"scenarios: [{{name: deletes, steps: {steps}}}]")

    status, printed, _ = command("test", path)

    assert (status, printed.splitlines()[-1]) == (0, "1 passed, 0 failed")


@pytest.mark.parametrize("addition", ADDITIONS)
def test_a_suggested_config_keeps_the_ban(write, command, addition):
    Path("runs.jsonl").write_text(recording("run", [("read", {}, "a"), ("delete_logs", {}, "b")], success=True))
    path = write(f"{{mode: shadow, {BASE}}}", addition)
    Path("c.yaml").write_text(path.read_text().replace("p0", "suggested"))

    status, printed, _ = command("suggest", "--config", path, "runs.jsonl")

    Path("next.yaml").write_text(printed)
    policy = load(Path("next.yaml")).config.policies[0]
    assert (status, policy.name, policy.mode) == (0, "suggested", "enforce")
    assert [policy.tool(name).calls for name in ("delete_db", "delete_logs", "delete_tmp", "read")] == [0, 0, 3, 3]


def test_globs_are_compared_as_fnmatch_reads_them():
    chance = Random(0)
    tokens = ["a", "b", "*", "*", "?", "[ab]", "[!a]", "[a-c]", "[]a]"]
    names = ["".join(letters) for length in range(5) for letters in product("abc]", repeat=length)]
    for _ in range(300):
        first, second = ("".join(chance.choices(tokens, k=chance.randint(1, 3))) for _ in range(2))
        of_first = {name for name in names if fnmatchcase(name, first)}
        of_both = {name for name in of_first if fnmatchcase(name, second)}

        common = globs.common_name(first, second)
        if common is None:
            assert not of_both
        else:
            assert fnmatchcase(common, first)
            assert fnmatchcase(common, second)
        if globs.is_within(first, second):
            assert of_both == of_first
