"""A hook that is dead, slow or moved costs no request anything, is counted, and gets its notification in the end."""

import asyncio
import uuid
from functools import partial

import pytest

from runbrake.notify import channel, notifier
from tests.notify.conftest import PATH, SECRET
from tests.notify.test_notifications import PAUSES, STOPS, until_the_proxies_have_ended
from tests.support.proxy import eventually, free_port


async def counted(proxy, result, hook=1, at_least=1):
    count = partial(proxy.metric, "runbrake_notifications_total", hook=str(hook), result=result)

    async def check():
        return await count() >= at_least

    await eventually(check)
    return await count()


def test_the_first_retry_comes_within_ten_seconds_even_if_the_hook_hangs():
    assert channel.FIRST_ATTEMPT_SECONDS + channel.WAITS[0] < 10


@pytest.mark.parametrize("status", [500, 429, 307])
async def test_a_failure_is_counted_at_once_and_retried_under_the_same_id(start, hook, hurried, logged, status):
    hook.status = status
    proxy = await start(STOPS, notify=[hook.entry("stopped", secret=SECRET)])
    await proxy.ask()
    await counted(proxy, "failed", at_least=2)

    hook.status = 200
    assert await counted(proxy, "sent") == 1

    assert len({(post.headers["webhook-id"], post.body) for post in hook.posts}) == 1
    assert await counted(proxy, "failed") == len(hook.posts) - 1
    [line] = logged("notification_failed")
    assert (line["hook"], line["problem"].startswith(f"it answered {status}")) == (1, True)


async def test_a_dead_hook_is_given_up_and_nothing_shows_its_url_or_secret(start, monkeypatch, caplog, logged):
    monkeypatch.setattr(channel, "WAITS", (0.01,))
    url = f"http://user:fake-password@127.0.0.1:{free_port()}{PATH}?sig=fake-signature"
    proxy = await start(PAUSES, notify=[{"events": ["paused"], "url": url, "secret": SECRET}])
    asking = asyncio.create_task(proxy.ask())

    assert await counted(proxy, "dropped") == 1
    shown = [await proxy.metrics(), await proxy.api("status"), await proxy.trajectory(), logged("notification_failed")]
    await until_the_proxies_have_ended(start)
    await asking

    stored = b"".join(file.read_bytes() for file in start.folder.glob("store.db*")).decode("latin-1")
    everything = f"{shown} {caplog.text} {stored}"
    assert [part for part in ("fake-password", PATH, "fake-signature", SECRET[6:]) if part in everything] == []
    assert [(line["problem"], line["effect"]) for line in logged("notification_failed")] == [
        ("the connection was refused", "it is tried again"),
        ("the connection was refused", "it is dropped"),
    ]


async def test_a_hanging_hook_holds_up_no_request_no_other_hook_and_none_of_its_own_pauses(
    start, new_hook, monkeypatch
):
    monkeypatch.setattr(channel, "FIRST_ATTEMPT_SECONDS", 600)
    monkeypatch.setattr(channel, "CLOSING_SECONDS", 0.01)
    monkeypatch.setattr(channel, "AT_ONCE", 2)
    monkeypatch.setattr(channel, "MAX_QUEUED", 5)
    hanging, well = await new_hook(), await new_hook()
    hanging.hold = asyncio.Event()
    proxy = await start(PAUSES, notify=[hanging.entry("stopped", "paused"), well.entry("stopped")])

    for number in range(7):
        asking = asyncio.create_task(proxy.ask(trajectory=f"run-{number}"))
        await proxy.pending(f"run-{number}")
        await proxy.act("stop", f"run-{number}")
        await asking
        await well.takes(number + 1)

    # Of each kind, two are under way, three are queued, and two found no room.
    assert await counted(proxy, "dropped") == 4
    assert sorted(post.json["type"] for post in await eventually(lambda: hanging.posts[3:] and hanging.posts)) == [
        *["paused"] * 2,
        *["stopped"] * 2,
    ]
    await until_the_proxies_have_ended(start)
    hanging.hold.set()


async def test_an_attempt_that_gets_no_answer_is_cut_and_retried(start, hook, hurried, monkeypatch, logged):
    monkeypatch.setattr(channel, "FIRST_ATTEMPT_SECONDS", 0.05)
    hook.hold = asyncio.Event()
    proxy = await start(STOPS, notify=[hook.entry("stopped")])
    await proxy.ask()

    await counted(proxy, "failed")
    hook.hold.set()

    assert await counted(proxy, "sent") == 1
    assert logged("notification_failed")[0]["problem"] == "it did not answer in 0.05 s"


async def test_a_shutdown_gives_what_waits_for_a_retry_one_more_attempt(start, hook, monkeypatch):
    monkeypatch.setattr(channel, "WAITS", (600, 600))
    hook.status = 503
    proxy = await start(STOPS, notify=[hook.entry("stopped")])
    await proxy.ask()
    await counted(proxy, "failed")
    hook.status = 200

    await until_the_proxies_have_ended(start)

    assert len(hook.taken) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["standalone", "sqlite", "cluster"])
async def test_replicas_deliver_the_pause_of_a_killed_sidecar_once(start, store_url, hook, hurried, tmp_path, kind):
    hook.status = 503
    sections = {"notify": [hook.entry("paused")]}
    flags = {"store": store_url(kind), "tenant": tmp_path.name[-20:]}
    doomed = await start.process(PAUSES, ["--store", flags["store"], "--tenant", flags["tenant"]], **sections)
    asking = asyncio.create_task(doomed.ask())
    # By the second attempt's end the next is seconds away, so the kill cannot fall within one.
    await counted(doomed, "failed", at_least=2)
    await doomed.kill()
    await asyncio.gather(asking, return_exceptions=True)

    hook.status = 200
    for _ in range(2):
        await start(PAUSES, flags, **sections)
    await hook.takes()
    await until_the_proxies_have_ended(start)

    assert (len(hook.taken), len({post.body for post in hook.posts})) == (1, 1)


async def test_a_hooks_list_is_read_at_every_look_while_it_has_a_ticket(start, store_url, hook, hurried, monkeypatch):
    """Otherwise a sidecar that dies late in a hook's outage would be stood in for only many looks later."""
    monkeypatch.setattr(channel, "WAITS", (600,))
    monkeypatch.setattr(notifier, "LOOK_SECONDS", 0.01)
    readings, is_time_to_read = [], notifier.Notifier._is_time_to_read

    def noting(*arguments):
        readings.append(is_time_to_read(*arguments))
        return readings[-1]

    monkeypatch.setattr(notifier.Notifier, "_is_time_to_read", noting)
    monkeypatch.setattr(notifier.Turns, "claim", lambda *_: asyncio.sleep(0, True))
    hook.status = 503
    flags = {"store": store_url("standalone"), "tenant": uuid.uuid4().hex}
    proxy = await start(PAUSES, flags, notify=[hook.entry("paused")])
    asking = asyncio.create_task(proxy.ask())

    await eventually(lambda: len(readings) >= 10)

    assert all(readings)
    await proxy.act("stop")
    await asking


async def test_a_pause_that_has_been_told_is_not_told_again_after_a_kill(start, hook, hurried):
    sections = {"notify": [hook.entry("paused")]}
    doomed = await start.process(PAUSES, **sections)
    asking = asyncio.create_task(doomed.ask())
    await hook.takes()
    await doomed.kill()
    await asyncio.gather(asking, return_exceptions=True)

    proxy = await start(PAUSES, **sections)
    asking = asyncio.create_task(proxy.ask())
    await eventually(lambda: proxy.metric("runbrake_waiting_requests"))
    await proxy.act("grant", json={"steps": 1})
    assert (await asking).ok
    await until_the_proxies_have_ended(start)

    assert len(hook.posts) == 1


async def test_stops_are_told_while_the_store_is_down(start, servers, hook):
    url, [server] = servers.standalone()
    proxy = await start(STOPS, {"store": url, "on_store_error": "allow"}, notify=[hook.entry("stopped")])
    server.kill()

    await proxy.ask()

    assert len(await hook.takes()) == 1


async def test_a_reload_applies_and_retries_go_to_a_mended_url(start, new_hook, hurried, logged):
    wrong, right, added = await new_hook(), await new_hook(), await new_hook()
    wrong.status = 404
    proxy = await start(STOPS, {"config": start.folder / "config.yaml"}, notify=[wrong.entry("stopped")])
    await proxy.ask()
    await counted(proxy, "failed")

    start.write(STOPS, notify=[right.entry("stopped"), {"events": ["stopped"], "url": "${NO_SUCH_HOOK}"}])
    [failure] = await eventually(lambda: logged("config_reload_failed"))
    assert (failure["problems"], right.posts) == (["hook 2: url: ${NO_SUCH_HOOK} is not set, or is empty"], [])

    start.write(STOPS, notify=[right.entry("stopped"), added.entry("stopped")])
    await right.takes()
    await proxy.ask(trajectory="run-2")
    assert [told["trajectory"]["id"] for told in await right.takes(2)] == ["run-1", "run-2"]
    assert [told["trajectory"]["id"] for told in await added.takes()] == ["run-2"]


async def test_a_url_in_a_file_is_read_again_when_it_changes(start, new_hook):
    old, new = await new_hook(), await new_hook()
    file = start.folder / "url"
    file.write_text(f"{old.url}\n")
    proxy = await start(STOPS, notify=[{"events": ["stopped"], "url": f"${{file:{file}}}"}])

    file.write_text(f"{new.url}?rotated")
    await proxy.ask()

    assert (len(await new.takes()), old.posts) == (1, [])
