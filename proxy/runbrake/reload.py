"""Reloads the config when its files change, and when asked. A bad edit changes only the status."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runbrake import log
from runbrake.config.live import Live
from runbrake.config.load import ConfigError, load, version_of
from runbrake.config.schema import Config
from runbrake.core.faults import Cause, Fault

POLL_SECONDS = 0.25
MAX_PROBLEMS = 20


class Reloader:
    def __init__(self, path: Path, live: Live, adopt: Callable[[Config], None]) -> None:
        """`adopt` raises Fault for a config that cannot be used, such as one whose key is missing."""
        self._path, self._live, self._adopt = path, live, adopt
        self.asked = asyncio.Event()

    async def watch(self) -> None:
        """A change must stand for one poll, so that a file is not read while it is being written."""
        seen = version_of(self._path)
        tried = await self._check_start(seen)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.asked.wait()
            earlier, seen = seen, version_of(self._path)
            if self.asked.is_set() or earlier == seen != tried:
                self.asked.clear()
                tried = seen
                await self._reload()

    async def _check_start(self, version: object) -> object:
        """The files may have changed since they were first read."""
        with suppress(ConfigError):
            if (await asyncio.to_thread(load, self._path)).config == self._live.config:
                return version
        return object()

    async def _reload(self) -> None:
        live = self._live
        try:
            loaded = await asyncio.to_thread(load, self._path)
            if loaded.config.currency != live.config.currency:
                raise Fault(
                    Cause.BAD_REQUEST, f"`currency` cannot change: the stored amounts are in {live.config.currency}"
                )
            self._adopt(loaded.config)
        except (ConfigError, Fault, OSError) as error:
            live.problems = str(getattr(error, "problem", error)).splitlines()[:MAX_PROBLEMS]
            live.reloads["failed"] += 1
            log.warning("config_reload_failed", problems=live.problems, revision=live.config.revision)
            return
        live.config, live.loaded_at, live.problems = loaded.config, time.time(), []
        live.reloads["ok"] += 1
        log.info("config_reloaded", revision=live.config.revision)
        for warning in loaded.warnings:
            log.warning("config_warning", warning=str(warning))
