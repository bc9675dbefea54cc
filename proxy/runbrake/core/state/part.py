"""What the parts of a state have in common."""

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from runbrake.bounded import BoundedMap

MAX_REMEMBERED = 4096
"""The bound on each table that states none of its own, such as distinct calls, open grants and history edits."""

Fold = Callable[[Any, Any, float, Any], None]
"""A method that folds one kind of event. It is given its part, the event, the event's time and the whole state."""
F = TypeVar("F", bound=Fold)
Condition = Callable[[Any, Any], object]
"""It is given a part and an event."""


class Part:
    """One concern of a state. Its fields are immutable values, or dicts of them."""

    FOLDS: ClassVar[Mapping[type, Fold]]

    def copy(self) -> Self:
        kind: type = type(self)
        other = object.__new__(type(self))
        values = other.__dict__ = self.__dict__.copy()
        for name in _tables_of(kind):
            values[name] = values[name].copy()
        return other

    def next_turn(self, at: float) -> "Part":
        """Return this part as a new turn starts with it. By default nothing is carried over."""
        return type(self)()


def only_if(condition: Condition) -> Callable[[F], F]:
    """Mark a fold that has nothing to do unless the condition holds. Its part is then not even copied."""

    def mark(fold: F) -> F:
        vars(fold)["condition"] = condition
        return fold

    return mark


def condition_of(fold: Fold) -> Condition | None:
    return vars(fold).get("condition")


@cache
def _tables_of(kind: type) -> list[str]:
    return [name for name, value in vars(kind()).items() if isinstance(value, dict)]


def table(bound: int = MAX_REMEMBERED) -> Any:
    """Declare a field that holds a bounded map. A full one forgets its oldest entry."""
    return field(default_factory=lambda: BoundedMap(bound))
