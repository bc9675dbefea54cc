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
_NO_VERSION = object()
"""It differs from whatever `version_of` returns, even for files that cannot be read."""


class Reloader:
    """Watches a config's files, and keeps `live` up to date. Set `asked` to reload at once, as SIGHUP does."""

    def __init__(self, path: Path, live: Live, adopt: Callable[[Config], None]) -> None:
        """`adopt` puts a new config to use. It raises Fault if it cannot, for example because a key is missing."""
        self._path = path
        self._live = live
        self._adopt = adopt
        self.asked = asyncio.Event()

    async def watch(self) -> None:
        """Poll the files until cancelled."""
        current = version_of(self._path)
        # The files may have changed since the sidecar first read them. If so, no version has been tried yet.
        tried = current if await self._files_are_in_force() else _NO_VERSION
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.asked.wait()
            previous = current
            current = version_of(self._path)
            # A change must stand for one poll, so that a file is not read while it is being written.
            has_settled = current == previous
            if self.asked.is_set() or (has_settled and current != tried):
                self.asked.clear()
                tried = current
                await self._reload()

    async def _files_are_in_force(self) -> bool:
        try:
            loaded = await asyncio.to_thread(load, self._path)
        except ConfigError:
            return False
        return loaded.config == self._live.config

    async def _reload(self) -> None:
        live = self._live
        try:
            loaded = await asyncio.to_thread(load, self._path)
            currency = live.config.currency
            if loaded.config.currency != currency:
                raise Fault(Cause.BAD_REQUEST, f"`currency` cannot change: the stored amounts are in {currency}")
            self._adopt(loaded.config)
        except (ConfigError, Fault, OSError) as error:
            problem = error.problem if isinstance(error, Fault) else str(error)
            live.problems = problem.splitlines()[:MAX_PROBLEMS]
            live.reloads["failed"] += 1
            log.warning("config_reload_failed", problems=live.problems, revision=live.config.revision)
            return
        live.config = loaded.config
        live.loaded_at = time.time()
        live.problems = []
        live.reloads["ok"] += 1
        log.info("config_reloaded", revision=live.config.revision)
        for warning in loaded.warnings:
            log.warning("config_warning", warning=str(warning))
