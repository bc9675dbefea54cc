"""Reloads the config when its files change, and when asked. A bad edit changes only the status.

The platform's config and a team's each keep their own last good version, so neither can hold the other back. So does a
price list.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runbrake import log
from runbrake.config import teams
from runbrake.config.error import ConfigError
from runbrake.config.live import Live, Source
from runbrake.config.load import Loaded, Written, build, load, read, read_team, version_of
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core.faults import Cause, Fault
from runbrake.pricing import lists

POLL_SECONDS = 0.25
MAX_PROBLEMS = 20
_NO_VERSION = object()
"""It differs from whatever `version_of` returns, even for files that cannot be read."""
_FAILURES = (ConfigError, Fault, OSError)


class _Files:
    """Notices when one config's files have changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._current = version_of(path)
        self.tried = self._current

    def are_due(self, asked: bool) -> bool:
        """Look at the files, and say whether to reload them now."""
        previous = self._current
        self._current = version_of(self.path)
        # A change must stand for one poll, so that a file is not read while it is being written.
        has_settled = self._current == previous
        if not asked and not (has_settled and self._current != self.tried):
            return False
        self.tried = self._current
        return True


class Reloader:
    """Watches a config's files, and keeps `live` up to date. Set `asked` to reload at once, as SIGHUP does."""

    def __init__(self, path: Path, live: Live, adopt: Callable[[Config], None], team: Path | None = None) -> None:
        """`adopt` puts a new config to use. It raises Fault if it cannot, for example because a key is missing.

        With `team`, both configs are read at once, since each must have a last good version from the start.
        """
        self._live = live
        self._adopt = adopt
        self.asked = asyncio.Event()
        self._platform_files = _Files(path)
        self._team_files = _Files(team) if team else None
        self._price_files: _Files | None = None
        self._good_platform: Written | None = None
        self._good_team: Written | None = None
        self._team_policies: tuple[Policy, ...] = ()
        live.sources["platform"] = Source(live.loaded_at)
        self._watch_prices()
        if team:
            live.sources["team"] = Source(live.loaded_at)
            self._good_platform = read(path)
            self._good_team = read_team(team)
            loaded = build(self._good_platform, self._good_team)
            self._team_policies = loaded.team_policies
            self._note_start(loaded.config)

    async def watch(self) -> None:
        """Poll the files until cancelled."""
        team_files = self._team_files
        if not team_files:
            self._note_start(await self._config_on_file())
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self.asked.wait()
            asked = self.asked.is_set()
            self.asked.clear()
            concerns_the_team = self._platform_files.are_due(asked) and await self._reload_platform()
            if team_files and team_files.are_due(asked or concerns_the_team):
                await self._reload_team(team_files.path)
            if self._price_files and self._price_files.are_due(asked):
                await self._reload_prices(self._price_files.path)

    async def _config_on_file(self) -> Config | None:
        try:
            loaded = await asyncio.to_thread(load, self._platform_files.path)
        except ConfigError:
            return None
        return loaded.config

    def _note_start(self, on_file: Config | None) -> None:
        """The files may have changed since the sidecar first read them. If so, no version has been tried yet."""
        if on_file != self._live.config:
            self._platform_files.tried = _NO_VERSION

    async def _reload_platform(self) -> bool:
        """Return whether the team's files must be tried again, since the edit has broken them or may mend them."""
        try:
            written = await asyncio.to_thread(read, self._platform_files.path)
            loaded, team_fits = await asyncio.to_thread(self._with_the_team, written)
            price_list = loaded.config.price_list
            if price_list and price_list != self._live.config.price_list:
                await lists.load_in_a_thread(price_list)
            self._put_in_force("platform", loaded)
        except _FAILURES as error:
            self._note_failure("platform", error)
            return False
        self._good_platform = written
        self._watch_prices()
        return not team_fits or bool(self._live.problems)

    def _with_the_team(self, platform: Written) -> tuple[Loaded, bool]:
        """Build the platform's config with the team's last good one, and say whether the two still fit."""
        alone = build(platform)
        if not self._good_team:
            return alone, True
        with suppress(ConfigError):
            return build(platform, self._good_team), True
        kept = teams.carried_over(self._team_policies, alone.config)
        settings = {key: getattr(alone.config, key) for key in Config.model_fields}
        config = Config.model_construct(None, **settings | {"policies": (*kept, *alone.config.policies)})
        return replace(alone, config=config, team_policies=kept), False

    async def _reload_team(self, path: Path) -> None:
        assert self._good_platform is not None
        try:
            written = await asyncio.to_thread(read_team, path)
            self._put_in_force("team", await asyncio.to_thread(build, self._good_platform, written))
        except _FAILURES as error:
            self._note_failure("team", error)
            return
        self._good_team = written

    def _watch_prices(self) -> None:
        """Watch the price list that the config in force names. It has been loaded."""
        live = self._live
        path = live.config.price_list
        if not path:
            self._price_files = None
            live.sources.pop("prices", None)
        elif not self._price_files or self._price_files.path != Path(path):
            self._price_files = _Files(Path(path))
            self._price_files.tried = lists.loaded_version(path)
            live.sources["prices"] = Source(time.time())

    async def _reload_prices(self, path: Path) -> None:
        try:
            await lists.load_in_a_thread(str(path))
        except ConfigError as error:
            self._note_failure("prices", error)
            return
        self._note_success("prices")

    def _put_in_force(self, which: str, loaded: Loaded) -> None:
        live = self._live
        currency = live.config.currency
        if loaded.config.currency != currency:
            raise Fault(Cause.BAD_REQUEST, f"`currency` cannot change: the stored amounts are in {currency}")
        self._adopt(loaded.config)
        self._team_policies = loaded.team_policies
        live.config = loaded.config
        self._note_success(which)
        live.loaded_at = live.sources[which].loaded_at
        for warning in loaded.warnings:
            log.warning("config_warning", warning=str(warning))

    def _note_success(self, which: str) -> None:
        source = self._live.sources[which]
        source.loaded_at = time.time()
        source.problems = []
        source.reloads["ok"] += 1
        log.info("config_reloaded", config=which, revision=self._live.config.revision)

    def _note_failure(self, which: str, error: Exception) -> None:
        source = self._live.sources[which]
        problem = error.problem if isinstance(error, Fault) else str(error)
        source.problems = problem.splitlines()[:MAX_PROBLEMS]
        source.reloads["failed"] += 1
        log.warning("config_reload_failed", config=which, problems=source.problems, revision=self._live.config.revision)
