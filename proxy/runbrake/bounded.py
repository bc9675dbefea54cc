"""A mapping with a bound on its size."""

from typing import Self, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedMap(dict[K, V]):
    """A dict that `put` keeps within a bound, by forgetting the entry that was put longest ago.

    Plain assignment is only for changing the value of a key that is present. It leaves the entry's age as it is.
    """

    __slots__ = ("bound",)

    def __init__(self, bound: int) -> None:
        self.bound = bound

    def put(self, key: K, value: V) -> None:
        """Store the value as the newest entry."""
        self.pop(key, None)
        self[key] = value
        if len(self) > self.bound:
            del self[next(iter(self))]

    def copy(self) -> Self:
        # States are copied for every decision, so this avoids a call of `__init__`.
        other = dict.__new__(type(self))
        other.bound = self.bound
        if self:
            other.update(self)
        return other
