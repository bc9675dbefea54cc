"""Bulky hidden turns stay out of the state, and are loaded when a request sends them."""

import asyncio
import gc

import pytest

from runbrake.core.faults import Cause, Fault
from runbrake.store.base import StoreError
from runbrake.store.sqlite.logs import SqliteLogs
from tests.store.long_logs.journals import (
    MIB,
    add,
    delete_log,
    hiding,
    on_redis,
    read_hidden,
    state_in,
    take_steps,
)
from tests.support import critic
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually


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
