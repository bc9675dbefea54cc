"""Holds the config in force, and how the last try to reload it went."""

from collections import Counter
from dataclasses import dataclass, field

from runbrake.config.schema import Config


@dataclass
class Live:
    """The one place that a running sidecar reads its config from. `reload.Reloader` updates it."""

    config: Config
    loaded_at: float = 0
    problems: list[str] = field(default_factory=list)
    """The mistakes in the files as they are now. While there are any, `config` is the last good one."""
    reloads: Counter[str] = field(default_factory=lambda: Counter(ok=0, failed=0))
