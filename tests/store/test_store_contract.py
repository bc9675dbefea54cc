"""What every store must do."""

import asyncio
import time
import uuid

import pytest

from runbrake.core.accounting.budgets import Counter, Level, Slot
from runbrake.core.accounting.ledger import Spend, day_of
from runbrake.store.base import MAX_NOTES
from runbrake.store.books import Entry, Hold
from runbrake.store.logs import Head, Missed, Stored, Times
from runbrake.store.quotas import GRACE, QuotaEntry, board_of
from runbrake.store.urls import open_store
from tests.support.proxy import eventually

NOW = time.time()
LATER = Times(NOW + 900, NOW + 9000)
A, B, C = (Stored(name * 16, b'{"text": "%s \xff\x00"}' % name.encode()) for name in "abc")
KEY, OTHER_KEY = (Slot(int(NOW) + 3600, name, "hour", {"header.x": '"{é}\\'}).key for name in ("one", "two"))
TODAY = day_of(NOW)


@pytest.fixture(params=["memory", "sqlite", "standalone", "tls", "sentinel", "cluster"])
async def connect(request, store_url):
    opened = []

    async def connect():
        opened.append(await open_store(store_url(request.param), uuid.uuid4().hex))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


@pytest.fixture
async def store(connect):
    return await connect()


def hold(key, amount, *counters):
    return Hold(key, "run", amount, counters or [Counter(KEY, 100)], NOW + 30)


def quota(slot, limit):
    return Counter(slot.key, limit, is_quota=True)


async def post(store, key, cost, releases="", day=TODAY, trajectory="run"):
    await store.books.post(
        trajectory, [Entry(key, day, "account é", Spend(cost, 0, 1), [KEY], releases)], NOW + 900, 86400
    )


async def test_an_append_needs_the_logs_head_and_returns_what_was_missed(store):
    assert await store.logs.append("run", Head(), A, LATER) is None
    assert await store.logs.append("run", Head(1, A.token), B, LATER) is None

    assert await store.logs.append("run", Head(), C, LATER) == Missed(0, [A, B])
    assert await store.logs.append("run", Head(1, A.token), C, LATER) == Missed(1, [B])
    assert await store.logs.append("run", Head(2, B.token), None, None) is None


async def test_an_append_may_be_repeated(store):
    await store.logs.append("run", Head(), A, LATER)
    await store.logs.append("run", Head(1, A.token), B, LATER)

    assert await store.logs.append("run", Head(), A, LATER) is None
    assert await store.logs.append("run", Head(), None, None) == Missed(0, [A, B])


@pytest.mark.parametrize("head", [Head(1, B.token), Head(5, A.token)])
async def test_a_log_that_is_not_the_one_that_the_caller_knew_is_returned_whole(store, head):
    assert await store.logs.append("run", head, C, LATER) == Missed(0, [])
    await store.logs.append("run", Head(), A, LATER)

    assert await store.logs.append("run", head, C, LATER) == Missed(0, [A])


async def test_one_of_many_racing_appends_wins(store):
    results = await asyncio.gather(
        *(store.logs.append("run", Head(), Stored(f"{n:016}", b"x"), LATER) for n in range(300))
    )

    assert results.count(None) == 1


async def test_ids_are_text_and_tenants_are_apart(connect):
    one, two = await connect(), await connect()
    ids = ["a", "A", "{a}", "a}{b", "*", "a:due", "a b"]

    assert [await one.logs.append(each, Head(), A, LATER) for each in ids] == [None] * len(ids)
    await post(one, "x", 5)

    assert await two.logs.append("a", Head(), None, None) is None
    assert (await two.books.levels([KEY]), await two.books.ledger(TODAY)) == ([Level()], {})


async def test_due_trajectories_are_found_until_they_are_rescheduled(store):
    for name, due in [("soon", NOW + 10), ("late", NOW + 99), ("never", None)]:
        await store.logs.append(name, Head(), A, LATER._replace(due=due))
    await store.logs.append("absent", Head(), None, LATER._replace(due=NOW))

    assert [await store.due(NOW + after, 10) for after in (0, 20, 20)] == [[], ["soon"], ["soon"]]
    await store.logs.append("soon", Head(1, A.token), None, LATER._replace(due=None))
    assert await store.due(NOW + 100, 10) == ["late"]


async def test_what_has_expired_is_deleted(store):
    await store.logs.append("run", Head(), A, Times(None, time.time() + 0.1))
    await post(store, "x", 5, day="2020-01-01")

    async def is_gone():
        await store.prune(time.time())
        return await store.logs.append("run", Head(), None, None) is None

    await eventually(is_gone)
    assert (await store.books.ledger("2020-01-01"), await store.books.counters(9)) == ({}, {KEY: Level(5, 0)})
    await store.prune(NOW + 3 * 86400)
    assert await store.books.counters(9) == {}


@pytest.mark.parametrize("is_over", [False, True])
async def test_a_quota_takes_a_posting_once_and_is_deleted_after_its_period(store, is_over):
    slot = Slot(int(NOW) + (-2 * GRACE if is_over else 3600), "each", "day", {"user": '"{é}\\'})
    then = slot.ends - 5
    assert await store.books.reserve([hold("x", 60, quota(slot, 100))], then)

    for _ in range(2):
        await store.quotas.post("run", [QuotaEntry("x", "x", 25, [slot], TODAY, "", Spend())], then, NOW + 900, 86400)
    await store.prune(NOW)

    found = await store.quotas.levels([slot.counter], then), await store.quotas.fullest(board_of(slot).key)
    assert found == (([Level()], []) if is_over else ([Level(25, 0, ((slot.ends, 25),))], [slot.counter]))


async def test_a_hold_is_taken_from_all_its_counters_or_from_none(store):
    both = Counter(KEY, 100), Counter(OTHER_KEY, 50)

    assert [await store.books.reserve([hold(key, 30, *both)], NOW) for key in ("x", "x", "y")] == [True, True, False]
    assert await store.books.levels([KEY, OTHER_KEY]) == [Level(0, 30)] * 2

    for _ in range(2):
        await store.books.release("x")
    assert await store.books.levels([KEY, OTHER_KEY]) == [Level()] * 2


@pytest.mark.parametrize("limits", [(50, 100), (100, 50)])
async def test_the_holds_of_a_decision_are_taken_together_from_both_kinds_of_counter(store, limits):
    slot = Slot(NOW + 600, "burst", "10m", {})
    holds = [hold(str(n), 10, Counter(KEY, limits[0]), quota(slot, limits[1])) for n in range(6)]

    async def levels():
        return await store.books.levels([KEY]) + await store.quotas.levels([slot.counter], NOW)

    assert (await store.books.reserve(holds, NOW), await levels()) == (False, [Level()] * 2)
    assert [await store.books.reserve(holds[:count], NOW) for count in (2, 5, 5, 6)] == [True, True, True, False]
    assert await levels() == [Level(0, 50)] * 2
    await store.books.release("0", "1", "5")
    assert await levels() == [Level(0, 30)] * 2


async def test_a_later_posting_never_shortens_the_memory_of_ids(store):
    await post(store, "x", 1)
    await store.books.post("run", [], NOW - 9000, 86400)
    await store.prune(NOW)

    await post(store, "x", 1)

    assert await store.books.levels([KEY]) == [Level(1, 0)]


async def test_racing_holds_never_pass_the_limit(store):
    assert sum(await asyncio.gather(*(store.books.reserve([hold(str(n), 10)], NOW) for n in range(50)))) == 10


async def test_racing_holds_never_pass_a_quota_and_take_from_all_or_none(store):
    slots = [Slot(NOW + 600, "burst", "10m", {}), Slot(int(NOW) + 3600, "each", "hour", {"user": "ann"})]
    holds = [hold(str(n), 10, *map(quota, slots, (900, 100))) for n in range(50)]

    assert sum(await asyncio.gather(*(store.books.reserve([each], NOW) for each in holds))) == 10
    assert await store.quotas.levels([slot.counter for slot in slots], NOW) == [Level(0, 100)] * 2


async def test_a_posting_replaces_its_hold_and_is_taken_once(store):
    await store.books.reserve([hold("x", 60)], NOW)

    for trajectory, key, cost in [("run", "x", 25), ("run", "x", 25), ("run", "x.late", -5), ("other", "x", 1)]:
        await post(store, key, cost, releases="x", trajectory=trajectory)

    assert await store.books.levels([KEY]) == [Level(21, 0)]
    assert await store.books.ledger(TODAY) == {"account é": Spend(21, 0, 3)}
    assert [await store.books.reserve([hold(key, amount)], NOW) for key, amount in [("y", 80), ("z", 79)]] == [
        False,
        True,
    ]


async def test_large_amounts_keep_every_digit(store):
    for key in "xy":
        await post(store, key, 10**17 + 1)

    assert (
        (await store.books.levels([KEY]))[0].used
        == (await store.books.ledger(TODAY))["account é"].cost
        == 2 * 10**17 + 2
    )


async def test_old_holds_come_up_for_a_check(store):
    await store.books.reserve([hold("x", 1)], NOW)

    found = [await store.books.holds_to_check(NOW + after, NOW + after + 30, 10) for after in (0, 40, 50, 80)]

    assert found == [{}, {"x": "run"}, {}, {"x": "run"}]


async def test_a_sound_store_reports_no_risk(store):
    await store.ping()

    assert await store.risks() == []


async def test_notes_are_bounded_and_each_is_taken_once_newest_first(store):
    await store.note([("other", "x")], NOW + 900)
    for batch in (*(range(at, at + 20) for at in range(0, MAX_NOTES, 20)), ["last but one"], ["last"]):
        await store.note([("key", str(value)) for value in batch], NOW + 900)

    assert [await store.take_note(key) for key in ("key", "absent")] == ["last", None]
    assert await store.notes("key", 1) == ["last but one"]
    assert len(await store.notes("key", 2 * MAX_NOTES)) == MAX_NOTES - 1
    assert sorted(map(str, await asyncio.gather(*(store.take_note("other") for _ in range(3))))) == [
        "None",
        "None",
        "x",
    ]


async def test_many_keys_are_read_at_once_each_to_its_own_limit(store):
    await store.note([(key, value) for key in ("{tag}a", "{tag}b", "{other}a", "plain") for value in "123"], NOW + 900)
    absent = dict.fromkeys((f"{{tag}}{number}" for number in range(3000)), 1)

    found = await store.notes_under(absent | {"{tag}a": 1, "{tag}b": 5, "{other}a": 2, "plain": 1, "none": 1})

    assert found == {"{tag}a": ["3"], "{tag}b": ["3", "2", "1"], "{other}a": ["3", "2"], "plain": ["3"]}
    assert await store.notes_under({}) == {}
