"""What a request or a busy trajectory takes is given back, and starves no other."""

import gc
import tracemalloc

import pytest

from runbrake.config.live import Live
from runbrake.config.schema import Config
from runbrake.core.events import Opened
from runbrake.relay import bodies
from runbrake.store.journal import Journal
from runbrake.store.urls import open_store
from tests.support.proxy import PATHS

MIB = 2**20


@pytest.fixture
def traced():
    """The bytes in use. The collector counts objects and not bytes, so it may be long in coming."""
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


async def test_a_body_that_grows_too_large_is_freed_at_once(start, monkeypatch, request):
    monkeypatch.setattr(bodies, "MAX_BODY_BYTES", 4 * MIB)
    proxy = await start()
    in_use = request.getfixturevalue("traced")

    async def chunks():
        for _ in range(65):
            yield bytes(MIB // 16)

    for _ in range(5):
        assert (await proxy.post(PATHS["chat"], data=chunks())).status == 413

    assert in_use() < 8 * MIB


async def test_busy_trajectories_keep_no_other_from_its_summary(store_url, monkeypatch):
    monkeypatch.setattr("runbrake.store.summaries.SUMMARY_BATCH", 1)
    store = await open_store(store_url("memory"), "tenant")
    journal = Journal(store, Live(Config.model_validate({"policies": [{"name": "p"}]})), lambda *_: None)
    written = []

    async def change(trajectory):
        await journal.decide(trajectory, lambda transaction: transaction.add(Opened("p", {}, 0)))

    async def while_one_is_busy(_store, rows):
        written.extend(row[0] for row in rows)
        await change("busy")

    monkeypatch.setattr(type(store), "summarise", while_one_is_busy)
    await change("busy")
    await change("quiet")

    await journal.summaries.flush()
    await store.close()

    assert written == ["busy", "quiet"]
