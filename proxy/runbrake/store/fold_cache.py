"""The folds that a process keeps in memory."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from runbrake.core.state import State
from runbrake.store.fold import Fold
from runbrake.store.hidden_turns import Contents

MAX_CACHED = 2048
MAX_CACHED_BYTES = 96 * 2**20
"""The bound on the memory that the cached states take. Bulky hidden turns are not among it."""
_NO_STATE = State()


class Folds:
    """A cache that is bounded in count and in bytes. It never drops a fold that is in use or has something to write."""

    def __init__(self) -> None:
        self.unflushed: dict[str, Fold] = {}
        """The folds that have a backlog or unposted spend, or are due a snapshot."""
        self.contents = Contents()
        self.backlog = 0
        """The number of records in all backlogs, as each was when it was last given back."""
        self._backlogs: dict[str, int] = {}
        self._folds: OrderedDict[str, Fold] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._total_size = 0

    @contextmanager
    def use(self, trajectory: str) -> Iterator[Fold]:
        """Lend the trajectory's fold. A new one is empty, and catches up at its first append."""
        if trajectory not in self._folds:
            self._folds[trajectory] = Fold(trajectory, self.contents)
        self._folds.move_to_end(trajectory)
        fold = self._folds[trajectory]
        fold.users += 1
        try:
            yield fold
        finally:
            fold.users -= 1
            size = fold.size
            self._total_size += size - self._sizes.get(trajectory, 0)
            self._sizes[trajectory] = size
            if fold.backlog or self.backlog:
                self._count_backlog(fold)
            if fold.has_to_write:
                self.unflushed[trajectory] = fold
            else:
                self.unflushed.pop(trajectory, None)
            self._evict(keep=trajectory)

    def state_of(self, trajectory: str) -> State:
        fold = self._folds.get(trajectory)
        if fold is None:
            return _NO_STATE
        return fold.state

    def _count_backlog(self, fold: Fold) -> None:
        self.backlog += len(fold.backlog) - self._backlogs.pop(fold.trajectory, 0)
        if fold.backlog:
            self._backlogs[fold.trajectory] = len(fold.backlog)

    def _evict(self, keep: str) -> None:
        while len(self._folds) > MAX_CACHED or self._total_size > MAX_CACHED_BYTES:
            trajectory = self._oldest_unneeded(keep)
            if trajectory is None:
                return
            del self._folds[trajectory]
            self._total_size -= self._sizes.pop(trajectory)

    def _oldest_unneeded(self, keep: str) -> str | None:
        for trajectory, fold in self._folds.items():
            if not (fold.users or trajectory in self.unflushed or trajectory == keep):
                return trajectory
        return None
