"""From `--store` to a store."""

import os
from pathlib import Path
from urllib.parse import unquote

from runbrake.store.base import Store, StoreError
from runbrake.store.sqlite import SqliteStore

FORMS = "sqlite:///ABSOLUTE/PATH, memory://, redis://, rediss://, redis+cluster:// or redis+sentinel://"


def default_url() -> str:
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return (folder.absolute() / "runbrake" / "runbrake.db").as_uri().replace("file:", "sqlite:", 1)


async def open_store(url: str, tenant: str) -> Store:
    if url == "memory://":
        return await SqliteStore.open(None, tenant)
    if url.startswith("sqlite:///"):
        return await SqliteStore.open(Path("/", unquote(url.removeprefix("sqlite://")).lstrip("/")), tenant)
    if url.startswith("redis"):
        from runbrake.store import redis_urls  # redis-py is slow to import, and most sidecars never need it

        if url.partition("://")[0] in redis_urls.SCHEMES:
            return redis_urls.open_redis(url, tenant)
    raise StoreError(f"--store takes {FORMS}")
