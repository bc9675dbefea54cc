"""Real agents through the sidecar, and what the API and the command then say of their waste."""

import asyncio
import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.provider import INPUT_PRICE, Turn, asks, call
from tests.support.proxy import TOKEN
from tests.support.styles import mostly_slow

CACHED_PRICES = {"test-model": {"input": 3, "output": 15, "cache_read": 0.3}}
FIRST_FORMAT = Path(__file__).parents[1] / "formats" / "1"


def page(number, size=24_000):
    return (f"Page {'abcdefghij'[number] * 5} has plain words and little else in it. " * size)[:size]


def reads(provider, pages):
    provider.play(*(asks(call("read", number=number)) for number in range(pages)), Turn("Done."))


def of_kind(report, kind):
    return {line["tool"] or line["cause"]: line for line in report["lines"] if line["kind"] == kind}


@mostly_slow("chat", "responses-chained")
async def test_the_lines_and_what_a_cap_saves_agree_with_the_providers_own_bill(start, provider, style):
    proxy = await start()
    reads(provider, 3)
    await proxy.agent(style, tools={"read": page}).run()
    whole, report = provider.bill, await proxy.api("waste")
    capped = await start("results: {max_bytes: 10kB}", {"store": "memory://"})
    reads(provider, 3)
    await capped.agent(style, tools={"read": page}).run()

    [line] = report["lines"]
    assert (Decimal(report["cost"]), line["tool"], line["count"], line["estimated"]) == (whole, "read", 2, True)
    # The first page is sent twice more, and the second once.
    assert float(line["cost"]) == pytest.approx(float(3 * 6000 * INPUT_PRICE), rel=0.02)
    [saves] = [cap["saves"] for cap in report["caps"] if cap["max_bytes"] == "10kB"]
    assert float(saves) == pytest.approx(float(whole - (provider.bill - whole)), rel=0.02)
    [line] = (await capped.api("waste"))["lines"]
    assert line["tokens"] == pytest.approx(3 * 2500, rel=0.03)


def change_nothing(agent):
    pass


def stamp_the_time(agent):
    agent.messages[0] = {"role": "system", "content": f"It is 12:00:0{len(agent.replies)}."}


def rename_the_tool(agent):
    agent.options["tools"] = [{"type": "function", "function": {"name": f"tool_{len(agent.replies)}"}}]


def mask_the_first_result(agent):
    if len(agent.replies) == 4:
        agent.messages[3]["content"] = "[removed]"


def drop_the_first_turn(agent):
    if len(agent.replies) == 4:
        del agent.messages[2:4]


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        (change_nothing, {}),
        (stamp_the_time, {"instructions_changed": 3}),
        (rename_the_tool, {"tools_changed": 3}),
        (mask_the_first_result, {"history_changed": 1}),
        (drop_the_first_turn, {"history_changed": 1}),
    ],
)
async def test_a_miss_is_put_down_to_what_the_agent_changed(start, provider, change, causes):
    def with_a_cache(asked):
        """The provider has the whole of the last prompt, if this one starts with it."""
        turn = asks(call("read", number=len(provider.asked))) if len(provider.asked) < 5 else Turn("Done.")
        cached = 0
        for last in provider.asked[-2:-1]:
            if asked.prefix | {"messages": asked.prefix["messages"][: len(last.history)]} == last.prefix:
                cached = last.tokens
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        turn.usage = {"prompt_tokens": asked.tokens, "completion_tokens": 20, **details}
        hits.append(cached)
        return turn

    async def between_steps():
        change(agent)

    proxy, hits = await start(prices=CACHED_PRICES), []
    provider.script = with_a_cache
    agent = proxy.agent("chat", tools={"read": page})
    agent.messages.insert(0, {"role": "system", "content": "It is 12:00:00."})
    await agent.run(between_steps=between_steps)

    report = await proxy.api("waste")
    missed = of_kind(report, "missed_cache")
    assert {cause: line["count"] for cause, line in missed.items()} == causes
    [row] = (await proxy.api("trajectories"))["trajectories"]
    assert row["tokens"]["cached"] == report["tokens"]["cached"] == sum(hits)
    if change in (stamp_the_time, rename_the_tool):
        [line] = missed.values()
        assert Decimal(line["cost"]) == sum(asked.tokens for asked in provider.asked[1:4]) * Decimal("2.7") / 10**6


@mostly_slow("anthropic")
async def test_a_request_with_no_cache_mark_is_told_so_only_where_the_provider_needs_one(start, provider, style):
    proxy = await start(prices=CACHED_PRICES)
    reads(provider, 2)
    await proxy.agent(style, tools={"read": page}).run()

    needs_marks = style.startswith(("anthropic", "bedrock"))
    assert list(of_kind(await proxy.api("waste"), "missed_cache")) == ["not_asked" if needs_marks else "unknown"]


async def test_moving_cache_marks_and_runbrakes_own_edits_are_no_change_of_the_prefix(start, provider):
    proxy = await start("tools: {drop: {calls: 0}}\nresults: {max_bytes: 1kB}")
    turns = [asks(call("read", number=number)) for number in range(5)]
    provider.play(*turns[:2], asks(call("drop")), *turns[2:], Turn("Done."))
    agent = proxy.agent("anthropic", tools={"read": page})

    while calls := (await agent.step())[1]:
        await agent.use_tools(calls)
        for message in agent.messages[2::2]:
            message["content"][0].pop("cache_control", None)
        for message in agent.messages[2::2][-2:]:
            message["content"][0]["cache_control"] = {"type": "ephemeral"}

    trace = (await proxy.api("trajectories/run-1/export"))["trace"]
    assert [entry.get("prefix_change") for entry in trace] == [None] * 7
    assert [len(entry["results"]) for entry in trace] == [0, 1, 1, 0, 1, 1, 1]
    assert max(size for entry in trace for _, size in entry["results"]) <= 1000


async def test_a_change_that_a_failed_request_brought_is_put_down_to_the_step_that_paid(start, provider):
    proxy = await start()
    provider.play(Turn("One."), web.json_response({}, status=500, headers={"retry-after-ms": "1"}), Turn("Two."))

    agent = proxy.agent("anthropic")
    agent.may_retry = True
    await agent.run()
    agent.options["system"] = "Be long."

    await agent.run(say="Go on.")

    trace = (await proxy.api("trajectories/run-1/export"))["trace"]
    assert [entry.get("prefix_change") for entry in trace] == [None, "instructions"]


async def test_the_command_says_the_same_of_the_sidecar_and_of_its_export(start, provider, runbrake, tmp_path):
    proxy = await start("tools: {wait: {repeatable: true}}", {"read_token": "fake-read-token"})
    hostile = "read\x1b[2J"
    turns = [asks(call(name, number=1)) for name in ("wait", "wait", hostile, hostile, hostile)]
    provider.play(*turns, Turn("Done."))
    await proxy.agent("chat", tools={hostile: page}).run()
    (tmp_path / "run.jsonl").write_text(json.dumps(await proxy.api("trajectories/run-1/export")))
    variables = {"RUNBRAKE_ADMIN": proxy.admin_url, "RUNBRAKE_READ_TOKEN": "fake-read-token"}
    config = start.write("")

    told = await asyncio.to_thread(runbrake, "waste", "--policy", "test", environment=variables)
    exported = await asyncio.to_thread(runbrake, "waste", "--json", "--config", config, "run.jsonl")

    report = await proxy.api("waste")
    assert json.loads(exported.stdout) == report
    assert [(tool, line["count"]) for tool, line in of_kind(report, "repeated_calls").items()] == [(hostile, 2)]
    assert (told.returncode, told.stderr, "\x1b" in told.stdout) == (0, "", False)
    assert "  read\\x1b[2J  " in told.stdout
    assert "Set `results.max_bytes: 20kB`: saves ~" in told.stdout
    assert "The lines overlap" in told.stdout


@pytest.mark.parametrize(("bound", "value", "runs"), [("MAX_RUNS", 1, ["dear"]), ("MAX_SECONDS", 0, [])])
async def test_a_report_that_meets_a_bound_has_the_dearest_runs_and_says_so(
    start, provider, monkeypatch, bound, value, runs
):
    proxy = await start()
    for name, pages in (("dear", 3), ("cheap", 2)):
        reads(provider, pages)
        await proxy.agent("chat", name).run()
    assert (await proxy.api("waste?id=cheap"))["runs"] == 1
    monkeypatch.setattr(f"runbrake.admin.waste_routes.{bound}", value)

    report = await proxy.api("waste")

    assert [run["id"] for line in report["lines"] for run in line["runs"]] == runs
    assert (report["cut_short"], report["matching"]) == (True, 2)
    assert f"only the dearest {len(runs)} of 2 runs" in report["notes"][0]


async def test_the_route_needs_a_token_and_refuses_an_unknown_filter(start):
    proxy = await start()

    async with proxy.http.get(f"{proxy.admin_url}/api/waste") as reply:
        assert reply.status == 401
    async with proxy.http.get(
        f"{proxy.admin_url}/api/waste?polcy=a", headers={"Authorization": f"Bearer {TOKEN}"}
    ) as reply:
        assert (reply.status, "did you mean 'policy'" in await reply.text()) == (400, True)


async def test_a_log_of_an_older_release_says_what_cannot_be_known(start, tmp_path):
    shutil.copy(FIRST_FORMAT / "store.db", tmp_path)

    report = await (await start()).api("waste")

    assert (report["runs"], report["steps"], report["cost"]) == (2, 8, "0.010869")
    assert [kind["kind"] for kind in report["kinds"] if not kind["known"]] == ["resent_results"]
    assert "the sizes of results were not recorded" in report["notes"][0]
