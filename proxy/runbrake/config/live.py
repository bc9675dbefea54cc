"""Holds the config in force, and how the last try to reload it went."""

from collections import Counter
from dataclasses import dataclass, field

from runbrake.config.schema import Config


@dataclass
class Source:
    """What is reloaded by itself: the platform's config, the team's, or a price list."""

    loaded_at: float = 0
    problems: list[str] = field(default_factory=list)
    """The mistakes in its files as they are now. While there are any, its last good version is in force."""
    reloads: Counter[str] = field(default_factory=lambda: Counter(ok=0, failed=0))


@dataclass
class Live:
    """The one place that a running sidecar reads its config from. `reload.Reloader` updates it."""

    config: Config
    loaded_at: float = 0
    sources: dict[str, Source] = field(default_factory=dict)
    """By `platform`, `team` and `prices`, of those that are read from files."""

    @property
    def problems(self) -> list[str]:
        return [problem for source in self.sources.values() for problem in source.problems]

    @property
    def reloads(self) -> dict[str, int]:
        return {result: sum(source.reloads[result] for source in self.sources.values()) for result in ("ok", "failed")}
