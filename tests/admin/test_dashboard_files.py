"""The dashboard's files and the data that it draws. A browser drives it in tests/ops."""

import asyncio
import re
import time

import msgspec

from runbrake.admin import dashboard
from runbrake.core.views.summary import Summary
from runbrake.store.base import Row
from runbrake.store.urls import open_store
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

SOURCES = {file: file.read_text("utf-8") for file in dashboard.FOLDER.rglob("*") if file.is_file()}


async def test_the_files_need_no_token_and_carry_a_strict_policy(start):
    proxy = await start()
    assert len(dashboard.PATHS) == len(SOURCES) > 0
    for path in dashboard.PATHS:
        reply = await proxy.http.get(proxy.admin_url + path)
        again = await proxy.http.get(proxy.admin_url + path, headers={"If-None-Match": reply.headers["ETag"]})
        policy = reply.headers["Content-Security-Policy"]

        assert (reply.status, again.status) == (200, 304)
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert (await proxy.http.get(f"{proxy.admin_url}/static/absent.js")).status == 401


def test_the_page_preloads_every_module_and_names_only_its_own_files():
    named = re.findall(r'(?:href|src)="([^"]+)"', SOURCES[dashboard.FOLDER / "index.html"])

    assert {f"/{name}" for name in named} == set(dashboard.PATHS) - {"/"}


def test_no_file_writes_markup_or_names_another_origin():
    forbidden = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|https?://(?!www\.w3\.org/2000/svg)")

    assert [file.name for file, text in SOURCES.items() if forbidden.search(text)] == []


async def test_an_outlier_has_a_bin_of_its_own_and_a_rewritten_summary_counts_once(start):
    proxy, store, now = await start("limits: {steps: 4}"), await open_store(start.store, "default"), time.time()

    def row(name, steps):
        summary = Summary(name, "test", {}, "active", None, now, now, steps, 0, 0, steps, 0, 0)
        return Row(name, now, now + 3600, msgspec.json.encode(summary))

    await store.summarise([row(f"run-{number}", 2) for number in range(60)])
    await proxy.api("overview")
    await store.summarise([row("run-59", 900)])
    await store.close()
    overview, page = await asyncio.gather(proxy.api("overview"), proxy.api("trajectories?live=true&sort=steps&limit=2"))

    bins = [(each["up_to"], each["count"]) for each in overview["histograms"]["steps"]["bins"]]
    assert bins == [(1, 0), (2, 59), (3, 0), (4, 0), (None, 1)]
    assert [(each["id"], each["steps"]) for each in page["trajectories"]] == [("run-59", 900), ("run-9", 2)]


async def test_the_timeline_shows_a_call_in_flight_and_then_its_cost(start, provider):
    proxy, go_on = await start(), asyncio.Event()
    provider.play(Turn("Done.", edit_stream=lambda events: [go_on, *events]))
    asking = asyncio.create_task(proxy.ask("chat-stream"))
    await eventually(lambda: provider.asked)

    assert (await proxy.api("trajectories/run-1/timeline"))["timeline"][-1]["title"] == "waiting for test-model"
    go_on.set()
    await asking
    await proxy.settled()
    found = await proxy.api("trajectories/run-1/timeline")
    assert [each["cost"] for each in found["timeline"] if each["kind"] in ("step", "waiting")] == [found["cost"]]


async def test_the_api_counts_what_waits_and_says_how_each_wait_ended(start, provider):
    proxy = await start("limits: {steps: 1}\non_limit: pause\nrules: [{name: r, tool: refund, approve: true}]")
    provider.play(asks(call("refund", amount=480)))
    run = asyncio.create_task(proxy.agent("chat").run())

    async def waits_for(kind):
        return [item["kind"] for run in (await proxy.api("pending"))["trajectories"] for item in run["pending"]] == [
            kind
        ]

    await eventually(lambda: waits_for("call"))
    assert await proxy.api("pending?count_only=true") == {"currency": "USD", "count": 1}
    await proxy.act("approve", json={"actor": "Ann", "note": "fine"})
    await eventually(lambda: waits_for("limit"))
    await proxy.act("grant", json={"steps": 1, "actor": "Bo"})
    await eventually(lambda: waits_for("call"))
    await proxy.act("stop")
    await asyncio.gather(run, return_exceptions=True)

    approved, granted, stopped = (await proxy.api("trajectories/run-1/decided"))["decided"]
    assert (approved["tool"], approved["arguments"], granted["limit"]) == ("refund", '{"amount": 480}', "steps")
    assert approved["ending"].items() >= {"how": "approved", "actor": "Ann", "note": "fine"}.items()
    assert granted["ending"].items() >= {"how": "granted", "actor": "Bo", "granted": {"steps": 1}}.items()
    assert stopped["ending"]["how"] == "stopped"
