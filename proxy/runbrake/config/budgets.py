"""The model of a shared budget.

The docstrings of these models and of their fields are the reference that users read: `make docs` renews it.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from runbrake.config.match import Match
from runbrake.config.rules import Mode
from runbrake.config.values import AnyCase, Count, Model, Money, Share, may_be_secret, read_duration

CALENDAR = ("hour", "day", "week", "month")
USER = "user"
Unit = Literal["cost", "calls"]
UNITS: tuple[Unit, ...] = ("cost", "calls")
_SPANS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def read_period(value: object) -> str:
    """Read a budget's `per`. A duration gets one spelling, so that `600s` and `10 min` name the same counter."""
    written = str(value).strip()
    if written.lower() in CALENDAR:
        return written.lower()
    if not isinstance(value, str) or not re.search(r"\d", written):
        raise ValueError("must be 'hour', 'day', 'week', 'month', or a duration such as 10m for a sliding window")
    seconds = round(read_duration(written), 6)
    for suffix, length in _SPANS:
        if seconds >= length and seconds % length == 0:
            return f"{int(seconds) // length}{suffix}"
    raise ValueError(f"{written!r} is not a whole number of seconds")


def window_of(per: str) -> int:
    """Return the seconds of a sliding window, or 0 if `per` is a calendar period."""
    if per in CALENDAR:
        return 0
    return int(per[:-1]) * dict(_SPANS)[per[-1]]


def _dimension(text: str) -> str:
    """Check an item of a budget's `by`, and put it in lower case, except for a label's name."""
    found = re.fullmatch(r"policy|user|(label|header)\.([!-~]+)", text.strip(), re.IGNORECASE)
    if not found:
        raise ValueError(f"{text!r} is not label.NAME, header.NAME, policy or user")
    source, name = found.groups(default="")
    if source.lower() == "label":
        return f"label.{name}"
    if may_be_secret(name):
        problem = "may hold a credential, and a budget stores and shows the values that it is split by"
        raise ValueError(f"{text!r} {problem}")
    return found[0].lower()


def _some_tools(tools: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(tool.strip() for tool in tools)
    if not names or not all(names):
        raise ValueError("name at least one tool, or leave the key out")
    return names


class Override(Model):
    """Another limit for some requests. They still spend from the counter that `by` gives them."""

    match: Match
    """All of it must fit."""
    cost: Money | None = None
    """In place of the budget's `cost`."""
    calls: Count | None = None
    """In place of the budget's `calls`."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.cost is None and self.calls is None:
            raise ValueError("an override sets `cost` or `calls`")
        if not self.match.labels and not self.match.headers:
            raise ValueError("this `match` fits every request; change the budget's own limit instead")
        return self

    @cached_property
    def dimensions(self) -> frozenset[str]:
        """What its `match` reads, as `by` would name it."""
        labels = [f"label.{name}" for name in self.match.labels]
        headers = [f"header.{name.lower()}" for name in self.match.headers]
        return frozenset(labels + headers)


class Budget(Model):
    """Shared by trajectories and replicas, whatever their policy."""

    cost: Money | None = None
    """The most that may be spent in a period. With `tool`, it is the spend on those tools alone."""
    calls: Count | None = None
    """The most granted calls of `tool` in a period. The call that does not fit is refused."""
    tool: Annotated[tuple[str, ...], AfterValidator(_some_tools)] | None = None
    """Names or globs. These tools [share one count](budgets.md#calls-of-a-tool)."""
    per: Annotated[str, BeforeValidator(read_period)]
    """`hour`, `day`, `week` and `month` are calendar periods in UTC, and a week starts on Monday. A duration is a
    [sliding window](budgets.md#a-sliding-window)."""
    by: tuple[Annotated[str, AfterValidator(_dimension)], ...] = ()
    """Of `label.NAME`, `header.NAME`, `policy` and [`user`](budgets.md#a-budget-for-each-end-user). Each set of values
    has the whole limit to itself."""
    missing: Annotated[Literal["refuse", "skip"], AnyCase] = "refuse"
    """For a request that lacks a `by` value. `skip` lets it pass, uncounted by this budget."""
    match: Match = Match()
    """Left out, the budget applies to every request."""
    overrides: tuple[Override, ...] = ()
    """The first that fits a request [sets its limit](budgets.md#overrides)."""
    mode: Mode = "enforce"
    """[`shadow`](enforcement.md#shadow-mode) only records what the budget would have done."""
    warn_at: Share | None = None
    """From there, each process logs one `budget_warning` a period."""

    @model_validator(mode="after")
    def _means_something(self) -> Self:
        if not self.units:
            raise ValueError("a budget sets `cost`, or `calls` with `tool`")
        if self.calls is not None and not self.tool:
            raise ValueError('`calls` counts the calls of tools, so name them in `tool`; "*" is every tool')
        if self.missing == "skip" and not set(self.by) - {"policy"}:
            raise ValueError("`missing: skip` does nothing, since `by` has no value that a request could lack")
        for unit in UNITS:
            if unit not in self.units and any(getattr(each, unit) is not None for each in self.overrides):
                raise ValueError(f"an override sets `{unit}`, and the budget has none to replace")
        for (first, earlier), (second, later) in combinations(enumerate(self.overrides, 1), 2):
            if earlier.match.covers(later.match):
                raise ValueError(f"override {second} never applies: override {first} fits all that it does")
        return self

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        """What the budget limits. Each has a counter of its own."""
        return tuple(unit for unit in UNITS if getattr(self, unit) is not None)

    @cached_property
    def by_tells_the_limit(self) -> bool:
        """Whether a counter's `by` values are enough to find its override."""
        return all(override.dimensions <= set(self.by) for override in self.overrides)

    def override_for(self, labels: Mapping[str, str], headers: Mapping[str, str]) -> Override | None:
        return next((override for override in self.overrides if override.match.fits(labels, headers)), None)

    def override_by(self, by: Mapping[str, str]) -> Override | None:
        """Return the first override that a counter's `by` values are known to fit."""
        for override in self.overrides:
            if override.dimensions <= by.keys():
                labels = {name: by[f"label.{name}"] for name in override.match.labels}
                headers = {name: by[f"header.{name.lower()}"] for name in override.match.headers}
                if override.match.fits(labels, headers):
                    return override
        return None

    def limit(self, unit: Unit, override: Override | None) -> int:
        """Return the limit in one of the budget's own units."""
        if override and getattr(override, unit) is not None:
            return int(getattr(override, unit))
        return int(getattr(self, unit))

    def is_near(self, used: int, limit: int | None = None) -> bool:
        """Say whether so much has reached `warn_at` of a limit, which by default is the budget's own."""
        if limit is None:
            limit = self.limit(self.units[0], None)
        # A count is small, so rounding alone could put the threshold at nothing.
        return self.warn_at is not None and used >= max(round(limit * self.warn_at), min(limit, 1))
