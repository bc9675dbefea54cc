"""A store that fails: a quick 503, nothing paid for is lost, and recovery needs no restart."""

import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from runbrake.store.base import StoreError
from runbrake.store.sqlite.logs import SqliteLogs
from runbrake.store.urls import open_store
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually, free_port
from tests.support.redis_servers import DURABLE

BUDGETS = {"all": {"cost": 100, "per": "month"}}


async def readiness(proxy):
    async with (
        proxy.http.get(f"{proxy.admin_url}/readyz") as ready,
        proxy.http.get(f"{proxy.admin_url}/healthz") as live,
    ):
        return ready.status, live.status


async def assert_charged_once(proxy, provider):
    async def is_stored():
        return await proxy.metric("runbrake_store_up") and not await proxy.metric("runbrake_store_backlog")

    await eventually(is_stored)
    run, spend = await proxy.settled(), await proxy.api("spend")
    [budget] = (await proxy.api("budgets"))["budgets"]
    assert [Decimal(each) for each in (run["cost"], spend["total"]["cost"], budget["used"])] == [provider.bill] * 3
    assert (run["steps"], run["held"], budget["held"]) == (len(provider.asked), "0", "0")


async def test_a_frozen_store_gives_retryable_503s_and_one_log_line_a_change(start, servers, provider, logged):
    url, [redis] = servers.standalone()
    proxy = await start("tools: {partner: {calls: 1}}", flags={"store": url}, budgets=BUDGETS)
    await proxy.ask()

    redis.freeze()
    replies = await asyncio.gather(
        *(proxy.ask(style) for style in ["chat", "anthropic"] * 10), proxy.post("/partner/x")
    )
    assert {(reply.status, reply.headers["x-should-retry"]) for reply in replies} == {(503, "true")}
    assert await readiness(proxy) == (503, 200)
    assert await proxy.metric("runbrake_store_up") == 0
    redis.thaw()

    assert ((await proxy.ask()).status, (await proxy.post("/partner/x")).status) == (200, 200)
    await assert_charged_once(proxy, provider)
    assert [len(logged(event)) for event in ("store_failed", "store_recovered")] == [1, 1]


@pytest.mark.parametrize("path", ["/openai/v1/chat/completions", "/partner/x"])
async def test_an_admission_that_was_stored_after_its_503_costs_nothing(start, servers, provider, path):
    url, [redis] = servers.standalone()
    proxy = await start("{limits: {steps: 2}, tools: {partner: {calls: 1, price: 1}}}", flags={"store": url})
    await proxy.ask()
    await proxy.api("spend")

    redis.freeze()
    assert (await proxy.post(path, json={"model": "test-model", "messages": [{"role": "user"}]})).status == 503
    redis.thaw()

    assert ((await proxy.ask()).status, (await proxy.post("/partner/x")).status) == (200, 200)
    assert Decimal((await proxy.api("spend"))["total"]["cost"]) == provider.bill + 1


@pytest.mark.parametrize("harm", ["freeze", "kill"])
@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_a_paid_reply_is_judged_and_delivered_and_settled_later(start, servers, provider, style, harm):
    url, [redis] = servers.standalone(*DURABLE)
    proxy = await start("tools: {forbidden: {calls: 0}}", flags={"store": url}, budgets=BUDGETS)

    def script(asked):
        if asked.results:
            return Turn("Done.")
        getattr(redis, harm)()
        return asks(call("forbidden"), call("read"), thinking="Hm.")

    provider.script = script
    agent = proxy.agent(style)

    _, calls = await agent.step()
    assert [name for _, name, _ in calls] == ["read"]
    assert await proxy.metric("runbrake_store_backlog") > 0

    redis.thaw() if harm == "freeze" else redis.start()
    await agent.use_tools(calls)
    assert await agent.run() == "Done."
    assert provider.asked[-1].results[0].startswith("[runbrake]")
    await assert_charged_once(proxy, provider)


async def test_a_run_with_no_id_is_still_followed_after_an_outage(start, servers, provider):
    url, [redis] = servers.standalone(*DURABLE)
    agent = (await start(flags={"store": url})).agent("chat", None)
    provider.script = lambda asked: Turn("Done.") if asked.results else redis.kill() or asks(call("read"))

    await agent.use_tools((await agent.step())[1])
    redis.start()
    await agent.run()

    assert len({response.headers["X-Trajectory-Id"] for response in agent.responses}) == 1


async def test_with_allow_requests_pass_are_counted_and_meet_this_processs_limits(start, servers, provider):
    url, [redis] = servers.standalone(*DURABLE)
    proxy = await start.process("limits: {steps: 3}", ["--store", url, "--on-store-error", "allow"], budgets=BUDGETS)
    await proxy.ask()

    redis.kill()
    assert [(await proxy.ask()).status for _ in range(3)] == [200, 200, 400]
    assert await readiness(proxy) == (200, 200)
    assert await proxy.metric("runbrake_store_bypassed_total", decision="admission") == 3
    redis.start()

    await assert_charged_once(proxy, provider)
    assert (await proxy.trajectory())["outcome"] == "step_limit"


async def test_a_sidecar_starts_while_redis_is_down(start, servers):
    url, [redis] = servers.standalone()
    redis.kill()
    proxy = await start(flags={"store": url})
    assert ((await proxy.ask()).status, await readiness(proxy)) == (503, (503, 200))

    redis.start()

    assert ((await proxy.ask()).status, await readiness(proxy)) == (200, (200, 200))


async def test_a_log_that_redis_lost_starts_afresh(start, servers):
    url, [redis] = servers.standalone()
    proxy = await start(flags={"store": url})
    await proxy.ask()

    redis.kill()
    redis.start()

    assert (await proxy.ask()).status == 200
    assert (await proxy.trajectory())["steps"] == 1


async def test_a_full_redis_admits_nothing(start, servers, provider):
    url, [redis] = servers.standalone()
    proxy = await start(flags={"store": url})
    redis.client.config_set("maxmemory", 1)

    reply = await proxy.ask()

    assert (reply.status, provider.asked) == (503, [])
    assert b"maxmemory" in reply.data


async def test_a_locked_sqlite_file(start, provider, tmp_path):
    proxy = await start(budgets=BUDGETS)

    with closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (await proxy.ask()).status == 503

    assert (await proxy.ask()).status == 200
    await assert_charged_once(proxy, provider)


@pytest.mark.parametrize(
    ("spoil", "says"), [("word@", "did not accept the user or the password"), ("?", "TLS handshake")]
)
async def test_a_login_that_fails_is_explained_without_the_password(start, redis_url, logged, spoil, says):
    url = redis_url("tls").replace("word@", "wrong@") if spoil == "word@" else redis_url("tls").partition("?")[0]

    reply = await (await start(flags={"store": url})).ask()

    assert says in reply.data.decode()
    assert "fake-p" not in reply.data.decode() + str(logged("store_failed"))


async def test_a_primary_behind_sentinel_is_checked_against_the_name_that_the_url_gives(start, servers):
    url, _ = servers.sentinel_with_tls("redis.invalid")

    async def status(query):
        return (await (await start(flags={"store": url + query})).ask()).status

    assert await status("&ssl_server_name=redis.invalid") == 200
    assert [await status(query) for query in ("", "&ssl_server_name=other.invalid")] == [503, 503]


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("rediss://127.0.0.1?ssl_server_name=redis.invalid", "takes only"),
        ("rediss+sentinel://127.0.0.1/main?ssl_server_name=..", "must be a host name"),
        ("redis://:hunter2@", "must look like"),
        ("redis://:hunter2@127.0.0.1:port", "HOST:PORT"),
        ("redis://:hunter2@127.0.0.1/zero", "must be a number"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "several hosts"),
        ("redis://127.0.0.1?password=hunter2", "takes only"),
        ("rediss://127.0.0.1?ssl_ca_certs=absent.pem", "absent.pem is not a file"),
        ("redis+sentinel://127.0.0.1", "must name the primary"),
        ("redis+cluster://127.0.0.1/1", "no numbered databases"),
    ],
)
async def test_a_bad_redis_url(url, says):
    with pytest.raises(StoreError, match=says) as raised:
        await open_store(url, "default")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "form", ["redis://:hunter2@{}", "redis+cluster://:hunter2@{}", "redis+sentinel://:hunter2@{}/main"]
)
async def test_a_redis_that_is_not_there(start, form):
    reply = await (await start(flags={"store": form.format(f"127.0.0.1:{free_port()}")})).ask()

    assert (reply.status, b"hunter2" in reply.data) == (503, False)


async def test_an_outage_longer_than_a_lease_stops_no_healthy_run(start, servers, provider, clock):
    url, [redis] = servers.standalone(*DURABLE)
    one, other = [await start("limits: {cost: 0.50}", {"store": url}, trajectories={"lease": "1m"}) for _ in range(2)]

    def script(asked):
        provider.play(Turn("Done."))
        redis.kill()
        return Turn("Done.")

    provider.script = script
    assert (await one.ask()).status == 200
    assert await readiness(other) == (503, 200)
    clock.advance(90)
    redis.start()

    assert (await other.ask(prompt="Next")).status == 200


@pytest.mark.slow
async def test_a_long_queue_on_a_slow_store_is_no_outage(start, provider, logged, monkeypatch):
    append = SqliteLogs.append

    async def slowly(*arguments):
        await asyncio.sleep(0.04)
        return await append(*arguments)

    monkeypatch.setattr(SqliteLogs, "append", slowly)
    proxy = await start("limits: {steps: 12}", {"on_store_error": "allow"})

    await asyncio.gather(*(proxy.ask(prompt=str(n)) for n in range(50)))

    assert (len(provider.asked), logged("store_failed")) == (12, [])
