"""Chooses limits from measured runs: room for the healthy ones, and little more."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.config.values import MAX_AMOUNT, MAX_COUNT, MAX_SECONDS
from runbrake.offline.measures import PRESETS, Needs, Run

PERCENTILE = 95
HEADROOM = 1.5
"""A cap is this many times what the healthy runs needed at PERCENTILE."""
SPARE_CALLS = 2
"""The least headroom of a count of steps or calls, where half as much again would be next to none."""
RUNAWAY = 5
"""A run that took more than this many times the upper quartile of steps is not healthy, even if it completed."""
SMALL_SAMPLE = 30
TOOL_SAMPLE = 5
"""A tool gets a cap of its own only if so many healthy runs used it."""
MAX_TOOLS = 50
TOLERATED_STALLS = 0.02
"""If `no_progress: balanced` would hit more than this share of the healthy runs, `lenient` is proposed."""
_LARGEST = Needs(MAX_COUNT, MAX_COUNT, MAX_AMOUNT * money.UNIT, MAX_SECONDS, MAX_COUNT)
"""The largest value that a config takes for each limit."""


@dataclass(frozen=True)
class Caps:
    """The chosen caps. Each `hit_` method says whether a cap would have refused or stopped a run."""

    limits: dict[str, float]
    tools: dict[str, int]
    no_progress: str
    """The preset, or "" to keep the policy's own."""

    def hit_limit(self, key: str, run: Run) -> bool:
        return bool(getattr(run.needs, key) > self.limits[key])

    def hit_tool(self, name: str, run: Run) -> bool:
        return run.tools.get(name, 0) > self.tools[name]

    def hit_loops(self, run: Run) -> bool:
        return self.no_progress in run.stalls

    def hit_any(self, run: Run) -> bool:
        return (
            self.hit_loops(run)
            or any(self.hit_limit(key, run) for key in self.limits)
            or any(self.hit_tool(name, run) for name in run.tools if name in self.tools)
        )


def healthy(runs: Sequence[Run]) -> list[Run]:
    """Return the runs that are marked as a success, and the unmarked ones that completed without running away."""
    finished = [run for run in runs if run.success or (run.success is None and run.completed)]
    if not finished:
        return []
    most_steps = RUNAWAY * _percentile([run.needs.steps for run in finished], 75)

    def ran_away(run: Run) -> bool:
        return run.needs.steps > most_steps or run.stalls == PRESETS

    return [run for run in finished if run.success or not ran_away(run)]


def choose(runs: Sequence[Run], good: Sequence[Run], policy: Policy) -> Caps:
    """Choose caps that leave room for the `good` runs. No cap is looser than the policy's own."""
    # A run that stalled used more than it needed, so it counts only if there is no other.
    basis = [run for run in good if not run.stalls] or good
    # A cap of zero means that there is nothing to go by, and it is left out.
    wanted = {
        "steps": _count_cap(run.needs.steps for run in basis),
        "tokens": _ceiling_cap(basis, "tokens"),
        "cost": _ceiling_cap(basis, "cost"),
        "duration": _duration_cap(basis),
        "tool_calls": _count_cap(run.needs.tool_calls for run in basis),
    }
    if any(run.unpriced for run in runs):
        del wanted["cost"]
    limits = {}
    for key, cap in wanted.items():
        if cap > 0:
            allowed = min(cap, getattr(_LARGEST, key))
            limits[key] = _tighter(allowed, getattr(policy.limits, key))
    return Caps(limits, _tool_caps(basis, policy, limits["tool_calls"]), _preset(good, policy))


def _preset(good: Sequence[Run], policy: Policy) -> str:
    """Choose `no_progress`, and never loosen the policy's own."""
    if policy.loops.no_progress == "strict":
        return ""
    stalled = [run for run in good if run.stalls]
    is_often = len(stalled) > max(1, TOLERATED_STALLS * len(good))
    if is_often and policy.loops.no_progress != "balanced":
        return "lenient"
    return "balanced"


def _tool_caps(basis: Sequence[Run], policy: Policy, all_calls_cap: float) -> dict[str, int]:
    """Choose `calls` for the tools that were used most, in that order."""
    calls_per_run = defaultdict(list)
    for run in basis:
        for name, calls in run.tools.items():
            calls_per_run[name].append(calls)
    caps: dict[str, int] = {}
    for name in sorted(calls_per_run, key=lambda name: (-sum(calls_per_run[name]), name)):
        rule = policy.tool(name)
        is_rare = len(calls_per_run[name]) < min(TOOL_SAMPLE, len(basis))
        if is_rare or rule.repeatable or name in policy.finish_tools:
            continue
        cap = int(_tighter(_count_cap(calls_per_run[name]), rule.calls))
        # A cap above the one on all calls could never be reached.
        if cap <= all_calls_cap and len(caps) < MAX_TOOLS:
            caps[name] = cap
    return caps


def _tighter(cap: float, own: float | None) -> float:
    return cap if own is None else min(cap, own)


def _percentile(values: list[int], percent: int) -> int:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _with_headroom(values: Iterable[int], spare: int = 0) -> int:
    """Return a cap for these values with headroom of at least `spare`, rounded up to two significant figures."""
    usual = min(_percentile(list(values) or [0], PERCENTILE), _LARGEST.cost)
    cap = max(math.ceil(usual * HEADROOM), usual + spare)
    unit: int = 10 ** max(0, len(str(cap)) - 2)
    return -(-cap // unit) * unit


def _ceiling_cap(basis: Sequence[Run], key: str) -> int:
    """Choose `tokens` or `cost`. A live proxy admits a call on a cautious estimate, so the cap leaves room for that."""
    margin = _percentile([getattr(run.margin, key) for run in basis], PERCENTILE)
    return _with_headroom((getattr(run.needs, key) for run in basis), margin)


def _duration_cap(basis: Sequence[Run]) -> int:
    """Choose `duration`, in seconds that make whole minutes. It is zero if no run has times."""
    seconds = [min(run.needs.duration, MAX_SECONDS) for run in basis if run.is_timed]
    minutes = [math.ceil(each / 60) or 1 for each in seconds]
    return 60 * _with_headroom(minutes)


def _count_cap(values: Iterable[int]) -> int:
    return _with_headroom(values, SPARE_CALLS)
