"""Writes and reads long logs through a journal."""

import time
import uuid

import pytest

from runbrake.config.schema import Config
from runbrake.core import events as ev
from runbrake.core.accounting.ledger import day_of
from runbrake.core.types import Usage

CONFIG = Config.model_validate({"policies": [{"name": "p"}]})

MIB = 2**20

PADDING = ev.Transcribed("x" * 4000)

on_redis = pytest.mark.parametrize("kind", ["standalone"])


def bytes_in(value):
    if isinstance(value, list | tuple):
        return sum(map(bytes_in, value))
    return len(value) if isinstance(value, bytes) else 0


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
