"""The SQLite file gives its space back."""

import time

from runbrake.store.logs import Head, Stored, Times
from runbrake.store.urls import open_store

MIB = 2**20


async def test_the_file_of_a_quiet_store_shrinks_once_its_logs_have_expired(tmp_path):
    file, expires = tmp_path / "store.db", time.time() + 3600
    store = await open_store(f"sqlite://{file}", "default")
    # It is so little that deleting it does not fill the write-ahead log, which would cause a checkpoint anyway.
    for number in range(32):
        await store.logs.append(f"run-{number}", Head(), Stored("a" * 16, bytes(MIB // 16)), Times(None, expires))
    await store.close()
    assert file.stat().st_size > 2 * MIB

    store = await open_store(f"sqlite://{file}", "default")
    # The first sweep deletes. The second finds nothing more to delete, and writes the change through to the file.
    for _ in range(2):
        await store.prune(expires)
    size = file.stat().st_size
    await store.close()

    assert size < MIB / 2
