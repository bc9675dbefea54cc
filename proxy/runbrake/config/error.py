"""The error of a config. It stands apart so that every command can catch it without the imports that loading needs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runbrake.config.tree import Mistake


class ConfigError(Exception):
    """A config cannot be used. The message has every mistake, one a line, in the order of the files."""

    def __init__(self, mistakes: "list[Mistake]") -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join(map(str, self.mistakes)))
