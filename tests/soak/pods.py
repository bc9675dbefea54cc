"""Runs many sidecars in one process, each with its own journal, upkeep and connections. It prints their URLs."""

import asyncio
import gc
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from runbrake import log
from runbrake.config.load import load
from runbrake.sidecar import Settings, running


async def serve(path, store, count):
    config = load(path).config
    async with AsyncExitStack() as stack:
        urls = []
        for _ in range(count):
            sidecar = await stack.enter_async_context(running(config, Settings(store)))
            urls.append(sidecar.url)
            gc.freeze()
            await asyncio.sleep(0)
        print(*urls, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    log.start(quiet=True)
    uvloop.run(serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
