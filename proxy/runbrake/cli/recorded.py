"""Reads the files of `replay` and `suggest`, with a progress bar. A bad line is reported, and the rest is read."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from runbrake.cli.terminal import printable
from runbrake.core.faults import Fault
from runbrake.formats.documents import Json
from runbrake.offline import files

T = TypeVar("T")


class Recorded:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._good_lines = self._bad_lines = self._bad_files = 0

    def map(self, work: Callable[[Json], T]) -> Iterator[tuple[object, T]]:
        """Each trajectory's id, or else its place, with what `work` makes of it."""
        gc.set_threshold(100_000)  # the work makes many short-lived objects and no cycles
        total = sum(os.path.getsize(name) for name in self._names if os.path.isfile(name))
        with tqdm(total=total or None, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for line in (line for name in self._names for line in files.read(name, bar.update)):
                try:
                    if not line.problem:
                        yield line.document.get("id", line.place), work(line.document)
                        self._good_lines += 1
                        continue
                except Fault as fault:
                    line = line._replace(problem=fault.problem)
                self._bad_lines += 1
                self._bad_files += line.is_last
                bar.write(printable(f"{line.place}: {line.problem}"), sys.stderr)

    def finish(self) -> int:
        """The exit status."""
        if self._bad_lines:
            print(f"runbrake: lines that could not be used: {self._bad_lines}", file=sys.stderr)
        return 2 if self._bad_files or (self._bad_lines and not self._good_lines) else 0
