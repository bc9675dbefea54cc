"""Reads the files of `replay` and `suggest`, with a progress bar. A bad line is reported, and the rest is read."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from runbrake.cli.terminal import print_message, printable
from runbrake.core.faults import Fault
from runbrake.offline import files, recordings
from runbrake.offline.recordings import Recording

T = TypeVar("T")


class Recorded:
    """The recordings in some files, and a count of the lines that could not be used."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._good_lines = 0
        self._bad_lines = 0
        self._has_a_bad_file = False

    def map(self, work: Callable[[Recording], T]) -> Iterator[tuple[object, T]]:
        """Yield each trajectory's id, or else its place, with what `work` makes of it.

        If `work` raises Fault, the trajectory counts as a bad line.
        """
        # The work makes many short-lived objects and no cycles, so collecting often would only slow it down.
        gc.set_threshold(100_000)
        total = sum(os.path.getsize(name) for name in self._names if os.path.isfile(name))
        with tqdm(total=total or None, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for line in self._lines(bar.update):
                if line.problem:
                    self._report(line, line.problem)
                    continue
                recording = recordings.of_document(line.document, line.place)
                try:
                    result = work(recording)
                except Fault as fault:
                    self._report(line, fault.problem)
                    continue
                yield recording.id, result
                self._good_lines += 1

    def _lines(self, on_bytes: Callable[[int], object]) -> Iterator[files.Line]:
        for name in self._names:
            yield from files.read(name, on_bytes)

    def _report(self, line: files.Line, problem: str) -> None:
        self._bad_lines += 1
        if line.is_last:
            self._has_a_bad_file = True
        # A plain `print` would break into the progress bar.
        tqdm.write(printable(f"{line.place}: {problem}"), sys.stderr)

    def finish(self) -> int:
        """Report the bad lines, and return the exit status: 2 if a file could not be read, or every line was bad."""
        if not self._bad_lines:
            return 0
        print_message(f"lines that could not be used: {self._bad_lines}")
        if self._has_a_bad_file or not self._good_lines:
            return 2
        return 0
