"""A real Prometheus scrapes a sidecar under a known workload, and answers the queries that runbrake ships."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import critic
from tests.support.agent import ERRORS
from tests.support.critic import FAIL, PASS
from tests.support.prometheus import DASHBOARD, DOCS, alerts, documented_queries, promtool, run_rule_tests, scraping
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

USAGE = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
CALL_COST = 0.006
CONFIG = {
    "budgets": {"team": {"cost": 100, "per": "month"}},
    "unknown_model_price": {"input": 9, "output": 9},
    # The workload spends no budget, so this hook only starts its series.
    "notify": [{"events": ["budget_spent"], "url": "http://127.0.0.1:1"}],
    "policies": [
        {"name": "trial", "match": {"headers": {"x-trial": "yes"}}, "mode": "shadow", "limits": {"steps": 0}},
        {
            "name": "research",
            "limits": {"steps": 3},
            "tools": {"search_web": {"calls": 1}, "read_*": {"calls": 9}, "serch_docs": {"calls": 1}},
            "critique": {"revisions": 1, "on_fail": "stop"},
        },
    ],
}
# Each trajectory's turns, where a name is a call of that tool, and then its critic's verdicts.
WORKLOAD = {
    "right": (["search_web", None], [PASS]),  # 3 model calls
    "quick": ([None], [PASS]),  # 2
    "wrong": (["search_web", "search_web", None], [FAIL, PASS]),  # 6, with a refused repeat and a revision
    "stuck": (["read_file"] * 3, []),  # 3, with two repeats, and the step limit
    "baseless": ([None], [FAIL]),  # 4, and the critic's stop
    "ungraded": ([None], [PASS]),  # 2, and an embedding
}
EXPECTED = {
    "Completion rate": {"research": 4 / 6},
    "Step-limit rate": {"research": 1 / 6},
    "Budget hit rate per tool": {"research search_web": 1 / 3, "research read_file": 0},
    "Repeated-call rate": {"research": 3 / 6},
    "Critique fail rate": {"research": 3 / 7},
    "False completion rate": {"research": 1 / 3},
    "Cost per completed trajectory": {"research": 21 * CALL_COST / 4},
    "Share of cost by outcome": {
        "completed research": 14 / 21,
        "step_limit research": 3 / 21,
        "critique_failed research": 4 / 21,
    },
    "Cost of a trajectory, p95": {"research": 0.025 + 0.025 * 0.7},  # 5 of 6 are below the bucket from 0.025 to 0.05
    "Tool rules that never matched": {"research serch_docs": 0},
}


async def run(proxy, provider, name):
    tools, verdicts = WORKLOAD[name]
    turns = [asks(call(tool)) if tool else Turn("Done.") for tool in tools]
    critic.play(provider, *([replace(turn, usage=USAGE) for turn in script] for script in (turns, verdicts)))
    with suppress(*ERRORS):
        await proxy.agent("chat", name).run()


async def run_workload(start, proxy, provider):
    """`idle` is shortened only at the end, so that a busy machine cannot make a trajectory look abandoned."""
    await proxy.ask(trajectory="shadowed", headers={"x-trial": "yes"})
    for name in WORKLOAD:
        await run(proxy, provider, name)
    start.write("", **CONFIG, trajectories={"idle": "1s"}).replace(Path(proxy.arguments[1]))
    await eventually(lambda: proxy.logged("config_reloaded"))
    # A trajectory takes the new `idle` with its next record: an embedding that costs as much as a call, or a verdict.
    await proxy.post("/openai/v1/embeddings", "ungraded", json={"model": "test-model", "input": "word" * 2000})
    for name in ("right", "quick", "wrong"):
        await proxy.act("verdict", name, json={"success": name != "wrong"})


def panel_queries():
    panels = json.loads(DASHBOARD.read_text("utf-8"))["panels"]
    return [(panel["title"], target["expr"]) for panel in panels for target in panel.get("targets", ())]


@pytest.mark.ops
async def test_the_documented_queries_are_right_and_each_panel_has_data(start, provider, tmp_path):
    proxy = await start.process(**CONFIG)
    async with scraping(proxy.admin_url, tmp_path, start.http) as prometheus:
        await prometheus.scraped("runbrake_store_up")
        await run_workload(start, proxy, provider)
        at = await prometheus.scraped('sum(runbrake_trajectories_total{policy="research"}) == 6')

        found = {name: await prometheus.query(query, at) for name, query in documented_queries().items()}
        assert found == {name: pytest.approx(values) for name, values in EXPECTED.items()}
        assert panel_queries() and alerts()
        for title, query in panel_queries():
            filled = re.sub(r"\$__(range|rate_interval)", "1h", query).replace("$policy", ".*")
            assert await prometheus.query(filled, at), title
        for name, rule in alerts().items():
            assert await prometheus.query(rule["expr"], at) == {}, name

        # This series begins with the first call that has no price, and its alert must see even that one.
        unpriced = {"model": "unlisted-model", "input": "word"}
        await proxy.post("/openai/v1/embeddings", "unpriced", json=unpriced, headers={"x-trial": "yes"})
        at = await prometheus.scraped("runbrake_unpriced_calls_total")
        assert await prometheus.query(alerts()["RunbrakeModelNotPriced"]["expr"], at)
        for rule in alerts().values():
            for metric in re.findall(r"runbrake_\w+", rule["expr"]):
                assert await prometheus.query(metric, at), metric
    promtool("check", "metrics", text=await proxy.metrics())


@pytest.mark.ops
def test_the_tool_queries_count_a_new_series_whole_and_an_old_one_by_its_increase(tmp_path):
    series = {
        'runbrake_tool_calls_total{policy="p", tool="t", verdict="granted"}': "500x90 503x30",
        'runbrake_tool_calls_total{policy="p", tool="t", verdict="refused"}': "_x100 1x20",
        'runbrake_refusals_total{policy="p", tool="t", code="budget_exceeded"}': "_x100 1x20",
        'runbrake_repeated_calls_total{policy="p", tool="t"}': "70x90 72x30",
    }
    checks = [
        {"expr": f"round(100 * ({documented_queries()[name]}))", "eval_time": "2h", "exp_samples": [sample]}
        for name, sample in {
            "Budget hit rate per tool": {"labels": '{policy="p", tool="t"}', "value": 25},
            "Repeated-call rate": {"labels": '{policy="p"}', "value": 50},
        }.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]

    run_rule_tests({"tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": checks}]}, tmp_path)


async def test_the_manual_lists_every_metric_and_no_other(start):
    proxy = await start()
    served = set(re.findall(r"^# TYPE (runbrake_\w+)", await proxy.metrics(), re.M))
    rows = re.findall(r"^\| (`runbrake_.*?) \|", (DOCS / "metrics.md").read_text("utf-8"), re.M)

    assert set(re.findall(r"runbrake_\w+", " ".join(rows))) == served


def test_each_panel_reads_the_chosen_data_source():
    dashboard = json.loads(DASHBOARD.read_text("utf-8"))

    assert {"name": "datasource", "type": "datasource"}.items() <= dashboard["templating"]["list"][0].items()
    assert {panel["datasource"]["uid"] for panel in dashboard["panels"] if "targets" in panel} == {"${datasource}"}
