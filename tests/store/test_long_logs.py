"""What a process reads, holds and posts to serve a run does not grow with the run's log."""

import asyncio
import gc
import time
import uuid
from collections import Counter

import pytest
from redis.asyncio import Redis

from runbrake.config.live import Live
from runbrake.config.schema import Config
from runbrake.core import events as ev
from runbrake.core.accounting.ledger import day_of
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Usage
from runbrake.store import fold
from runbrake.store.base import StoreError
from runbrake.store.journal import FLUSHED_AT_ONCE, Journal
from runbrake.store.logs import PAGE_BYTES, Head, Stored, Times
from runbrake.store.redis.connection import Connection
from runbrake.store.sqlite.logs import SqliteLogs
from runbrake.store.urls import open_store
from tests.support import critic
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

CONFIG = Config.model_validate({"policies": [{"name": "p"}]})
MIB = 2**20
PADDING = ev.Transcribed("x" * 4000)
on_redis = pytest.mark.parametrize("kind", ["standalone"])


@pytest.fixture(params=["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("standalone", "cluster"))])
def kind(request):
    return request.param


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
async def process(store_url, kind, tenant):
    """Starts a journal that knows nothing yet."""
    stores = []

    async def process(clock=time.time):
        stores.append(await open_store(store_url(kind), tenant))
        return Journal(stores[-1], Live(CONFIG, 0), lambda *_: None, clock)

    yield process
    for store in stores:
        await store.close()


@pytest.fixture
async def redis(redis_url):
    async with Redis.from_url(redis_url("standalone")) as client:
        yield client


@pytest.fixture
def decoded(monkeypatch):
    """The size of each record that any fold decodes."""
    sizes, decode = [], fold.CODEC.decode
    monkeypatch.setattr(fold.CODEC, "decode", lambda data: sizes.append(len(data)) or decode(data))
    return sizes


def bytes_in(value):
    if isinstance(value, list | tuple):
        return sum(map(bytes_in, value))
    return len(value) if isinstance(value, bytes) else 0


@pytest.fixture
def commands(monkeypatch):
    """The bytes of records that each command to Redis carries, there and back."""
    sizes, command = [], Connection.command

    async def measured(self, *words, **options):
        answer = await command(self, *words, **options)
        sizes.append(bytes_in([words, answer]))
        return answer

    monkeypatch.setattr(Connection, "command", measured)
    return sizes


async def add(journal, *events, run="run", **options):
    await journal.decide(run, lambda transaction: [transaction.add(event) for event in events], **options)


async def take_steps(journal, count, run="run", flushes=True):
    for _ in range(count):
        step = uuid.uuid4().hex
        events = [ev.StepAdmitted(step, "m"), ev.StepSettled(step, Usage(1), cost=1, model="m"), PADDING]
        await add(journal, ev.Opened("p", {}, keep=3600), *events, run=run)
    if flushes:
        await journal.flush()


async def state_in(journal, run="run"):
    return await journal.decide(run, lambda transaction: transaction.state)


def hiding(number, size):
    return ev.HistoryEdited(ev.Anchor(str(number), "", 0), number, hidden=(str(number) * size, "result"), turn="{}")


def read_hidden(transaction):
    return [tuple(edit.hidden) for edit in transaction.state.history.edits.values()]


async def spent(journal):
    return sum(row.cost for row in (await journal.store.books.ledger(day_of(time.time()))).values())


async def delete_log(redis, tenant):
    await redis.delete(*await redis.keys(f"*{tenant}*:log:run"))


async def test_a_new_process_folds_only_what_follows_the_snapshot_and_posts_what_a_dead_one_did_not(process, decoded):
    first, second = await process(), await process()
    await take_steps(first, 100)
    await take_steps(first, 3, flushes=False)
    assert await spent(second) == 100

    assert await state_in(second) == await state_in(first)
    await second.flush()

    assert (len(decoded), await spent(second)) == (3, 103)


async def test_no_snapshot_covers_spend_that_could_not_be_posted(process, monkeypatch):
    first, second = await process(), await process()

    async def fail(*_):
        raise StoreError("the books are down")

    monkeypatch.setattr(first.store.books, "post", fail)
    with pytest.raises(StoreError):
        await take_steps(first, 50)

    await state_in(second)
    await second.flush()

    assert await spent(second) == 50


async def test_a_process_that_is_far_behind_skips_to_the_snapshot(process, decoded, monkeypatch):
    monkeypatch.setattr("runbrake.store.transfers.FAR_BEHIND", 10)
    first, second = await process(), await process()
    await take_steps(second, 1, flushes=False)
    await take_steps(first, 60)
    decoded.clear()

    assert (await state_in(second)).money.steps == 61
    assert decoded == []


@pytest.mark.slow
@on_redis
async def test_a_log_with_no_snapshot_is_read_and_posted_in_pieces_and_then_gets_one(process, commands, decoded):
    await take_steps(await process(), 450, flushes=False)
    second, batches = await process(), []
    post = second.store.books.post
    second.store.books.post = lambda run, entries, *rest: batches.append(len(entries)) or post(run, entries, *rest)

    assert (await state_in(second)).money.steps == len(await second.read("run")) == 450
    assert batches == []
    await second.flush()
    decoded.clear()

    assert (await state_in(await process())).money.steps == await spent(second) == sum(batches) == 450
    assert (decoded, max(commands) <= PAGE_BYTES) == ([], True)


@pytest.mark.slow
@on_redis
async def test_a_read_that_fails_goes_on_from_its_last_page(process, decoded, monkeypatch):
    await take_steps(await process(), 160, flushes=False)
    second = await process()
    read, calls = second.store.logs.read, []

    async def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise StoreError("the link broke")
        return await read(*arguments)

    monkeypatch.setattr(second.store.logs, "read", failing_once)
    with pytest.raises(StoreError):
        await state_in(second)

    assert (await state_in(second)).money.steps == len(decoded) == 160


@on_redis
async def test_the_spend_of_many_runs_is_posted_in_few_round_trips(process):
    journal, under_way, most = await process(), set(), []
    post = journal.store.books.post

    async def counted(run, *rest):
        under_way.add(run)
        most.append(len(under_way))
        await post(run, *rest)
        under_way.remove(run)

    journal.store.books.post = counted
    for number in range(FLUSHED_AT_ONCE + 6):
        await take_steps(journal, 1, str(number), flushes=False)
    await journal.flush()

    assert (max(most), await spent(journal)) == (FLUSHED_AT_ONCE, FLUSHED_AT_ONCE + 6)


async def test_a_damaged_snapshot_is_ignored(process):
    first = await process()
    await take_steps(first, 50)
    pace = first.health.watch
    await first.store.logs.keep_snapshot("run", (await first.store.logs.snapshot("run", pace))[:-9], pace)
    second = await process()

    assert await state_in(second) == await state_in(first)
    assert (second.health.errors, second.health.losses) == (0, 0)


@on_redis
async def test_the_snapshot_of_a_log_that_was_lost_and_written_anew_is_ignored(process, redis, tenant):
    first, second = await process(), await process()
    await take_steps(first, 40)
    await delete_log(redis, tenant)
    await add(second, ev.Announced("prompt", "only the new log has this"))
    await take_steps(second, 50, flushes=False)

    assert await state_in(await process()) == await state_in(first) == await state_in(second)
    assert (first.health.losses, second.health.losses) == (1, 0)


@on_redis
async def test_a_log_that_may_have_expired_is_no_loss(process, redis, tenant):
    later = []
    journal = await process(lambda: time.time() + sum(later))
    await take_steps(journal, 1)
    await delete_log(redis, tenant)
    later.append(3601)

    assert ((await state_in(journal)).exists, journal.health.losses) == (False, 0)


async def test_a_snapshot_of_any_size_comes_back_whole_and_ends_with_its_log(process):
    journal = await process()
    logs, pace = journal.store.logs, journal.health.watch
    await logs.keep_snapshot("run", b"of no log", pace)
    assert await logs.snapshot("run", pace) == b""
    await logs.append("run", Head(), Stored("a", b"{}"), Times(None, time.time() + 60))

    for size in (2 * PAGE_BYTES + 3, PAGE_BYTES, 1):
        data = (bytes(range(251)) * 5000)[:size]
        await logs.keep_snapshot("run", data, pace)
        assert await logs.snapshot("run", pace) == data

    await logs.append("run", Head(1, "a"), None, Times(None, time.time() - 1))
    await journal.store.prune(time.time())
    assert await logs.snapshot("run", pace) == b""


async def test_a_record_of_many_pages_is_written_and_read_a_page_at_a_time(process, commands):
    events = [ev.Announced("first", "a"), ev.Announced("large", "é" * MIB), ev.Announced("last", "z")]
    first, second = await process(), await process()
    for event in events:
        await add(first, event)

    assert [record.events for record in await second.read("run")] == [[event] for event in events]
    assert await state_in(second) == await state_in(first)
    assert max(commands, default=0) <= PAGE_BYTES + 100


async def test_a_large_record_that_waited_for_the_store_is_stored_once(process, commands):
    first = await process()
    first.health.failing = True
    await add(first, hiding(1, MIB), defer_as="settlement")
    assert first.backlog == 1

    await first.flush()

    assert (first.backlog, len(await first.read("run"))) == (0, 1)
    assert await first.decide("run", read_hidden) == [hiding(1, MIB).hidden]
    assert max(commands, default=0) <= PAGE_BYTES + 100


async def test_runs_that_take_turns_read_no_hidden_turn_that_they_do_not_send(process, decoded, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", MIB // 2)
    monkeypatch.setattr("runbrake.store.fold_cache.MAX_CACHED_BYTES", MIB // 2)
    first, second, runs = await process(), await process(), "abcdefgh"
    for run in runs:
        await add(first, hiding(1, MIB // 4), hiding(2, 9), run=run)
    await first.flush()
    decoded.clear()

    for journal in (first, second):
        for run in runs * 2:
            await take_steps(journal, 1, run)
    assert sum(decoded) < MIB // 4

    for journal in (first, second):
        for run in runs:
            assert await journal.decide(run, read_hidden) == [hiding(1, MIB // 4).hidden, hiding(2, 9).hidden]
        assert journal._folds.contents.size <= MIB // 2


async def test_hidden_turns_too_large_for_the_cache_stay_while_a_request_has_its_state(process, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    journal, edits, tries = await process(), [hiding(number, 40_000) for number in range(9)], []
    for edit in edits:
        await add(journal, edit)

    def admit(transaction):
        tries.append(None)
        read_hidden(transaction)
        return transaction.state

    admitted = await journal.decide("run", admit)
    settled = await state_in(journal)
    del admitted

    assert [tuple(edit.hidden) for edit in settled.history.edits.values()] == [edit.hidden for edit in edits]
    assert len(tries) == 2
    del settled
    await asyncio.sleep(0)
    assert len(journal._folds.contents._alive) == 0


async def test_hidden_turns_are_carried_whole_to_another_run_and_done_without_in_an_outage(process, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    journal, edit = await process(), hiding(1, 40_000)
    await add(journal, edit)

    await add(journal, *(await state_in(journal)).history.edits.values(), run="next")

    assert [record.events for record in await journal.read("next")] == [[edit]]
    journal.health.failing = True
    assert await journal.decide("next", read_hidden, defer_as="admission") == [()]
    assert await journal.decide("next", read_hidden) == [edit.hidden]


async def test_the_model_and_its_critic_read_hidden_turns_that_no_cache_has_room_for(start, provider, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    proxy, bulky = await start("{critique: {}, tools: {banned: {calls: 0}}}"), "word " * 8000
    turns = [asks(call("banned", text=bulky), thinking="Hm."), Turn("I cannot.", thinking="So."), Turn("Bye.")]
    model, reviews = critic.play(provider, turns, [critic.PASS])
    agent = proxy.agent("anthropic")

    assert (await agent.run(), await agent.run(say="Thanks.")) == ("I cannot.", "Bye.")

    assert (bulky.encode() in model[-1].raw, "banned" in reviews[-1].said[0]) == (True, True)


@on_redis
async def test_a_carried_hidden_turn_outlasts_the_log_that_it_came_from(process, redis, tenant, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    journal, small = await process(), hiding(1, 9)
    await add(journal, small, hiding(2, 40_000))
    await add(journal, (await state_in(journal)).history.edits[small.anchor], run="next")

    await delete_log(redis, tenant)

    assert await journal.decide("next", read_hidden) == [small.hidden]


async def test_a_fault_in_an_outage_keeps_no_hidden_turn_from_later_decisions(process, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    journal, edit = await process(), hiding(1, 40_000)
    await add(journal, edit)

    def refuse(transaction):
        raise Fault(Cause.UNPRICED, str(read_hidden(transaction)))

    journal.health.failing = True
    with pytest.raises(Fault) as kept:
        await journal.decide("run", refuse, defer_as="admission")

    assert (await journal.decide("run", read_hidden), kept.value.problem) == ([edit.hidden], "[()]")


@pytest.mark.slow
async def test_a_hidden_turn_that_an_outage_left_out_is_back_when_the_store_is(start, provider, monkeypatch):
    monkeypatch.setattr("runbrake.store.hidden_turns.MAX_CACHED_BYTES", 0)
    proxy = await start("{critique: {}, tools: {banned: {calls: 0}}}", {"on_store_error": "allow"})
    bulky = "word " * 8000
    model, _ = critic.play(provider, [asks(call("banned", text=bulky)), *map(Turn, "ABC")], [critic.PASS])
    agent = proxy.agent("chat")
    # Only a long request is remembered for the next.
    assert await agent.run(say="Go. " * 5000) == "A"

    async def fail(*_):
        raise StoreError("the store is down")

    with monkeypatch.context() as outage:
        outage.setattr(SqliteLogs, "append", fail)
        outage.setattr(SqliteLogs, "record_at", fail)
        gc.collect()
        assert await agent.run(say="More.") == "B"
    await eventually(lambda: proxy.metric("runbrake_store_up"))
    assert await agent.run(say="More.") == "C"

    assert [bulky.encode() in asked.raw for asked in model[-2:]] == [False, True]


async def test_a_child_reads_its_parent_from_the_snapshot(process, decoded):
    await take_steps(await process(), 60, "parent")
    second = await process()

    ancestors = await second.decide("child", lambda transaction: transaction.ancestry.ancestors, parent="parent")

    assert [each.id for each in ancestors] == ["parent"]
    assert (second.last_known("parent").money.steps, decoded) == (60, [])


@on_redis
async def test_a_process_far_from_redis_gets_its_turns_on_a_busy_log(process):
    near, far, stored = await process(), await process(), Counter()
    append = far.store.logs.append

    async def from_afar(*arguments, **options):
        await asyncio.sleep(0.02)
        return await append(*arguments, **options)

    async def work(journal):
        while stored[far] < 5 and stored[near] < 3000:
            await take_steps(journal, 1, flushes=False)
            stored[journal] += 1

    far.store.logs.append = from_afar
    await asyncio.gather(work(near), work(far))

    assert (stored[far], stored[near] >= 4, stored[near] < 3000) == (5, True, True)
    assert (await state_in(near)).money.steps == stored.total()


@on_redis
async def test_a_process_that_dies_in_its_turn_holds_up_no_other_for_good(process, monkeypatch):
    monkeypatch.setattr("runbrake.store.redis.logs.TURN_MILLISECONDS", 50)
    living, dying = await process(), await process()
    await take_steps(living, 1)
    assert not (await dying.store.logs.ask_for_turn("run", Head())).must_wait

    await take_steps(living, 1)

    assert ((await state_in(living)).money.steps, living.health.errors) == (2, 0)
