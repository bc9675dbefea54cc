"""Processes that write to one busy log take turns."""

import asyncio
from collections import Counter

from runbrake.store.logs import Head
from tests.store.long_logs.journals import (
    on_redis,
    state_in,
    take_steps,
)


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
