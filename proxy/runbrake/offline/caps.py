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
SPARE_CALLS = 2
"""The least headroom of a count of steps or calls, where half as much again would be next to none."""
RUNAWAY = 5
"""Times the upper quartile of steps. A run that only completed after so many is not taken for healthy."""
SMALL_SAMPLE = 30
TOOL_SAMPLE = 5
"""The healthy runs that must have used a tool for it to get a cap of its own."""
MAX_TOOLS = 50
TOLERATED_STALLS = 0.02
_LARGEST = Needs(MAX_COUNT, MAX_COUNT, MAX_AMOUNT * money.UNIT, MAX_SECONDS, MAX_COUNT)


@dataclass(frozen=True)
class Caps:
    limits: dict[str, float]
    tools: dict[str, int]
    no_progress: str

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
    """Those marked as a success and, of those with no mark, the ones that completed without running away."""
    good = [run for run in runs if run.success or (run.success is None and run.completed)]
    most = RUNAWAY * _percentile([run.needs.steps for run in good], 75) if good else 0
    return [run for run in good if run.success or (run.needs.steps <= most and run.stalls != PRESETS)]


def choose(runs: Sequence[Run], good: Sequence[Run], policy: Policy) -> Caps:
    """`good` are the runs to leave room for. No cap is looser than the policy's own."""
    basis = [run for run in good if not run.stalls] or good
    timed = [run for run in basis if run.is_timed]
    wanted = {
        "steps": _count(run.needs.steps for run in basis),
        "tokens": _ceiling(basis, "tokens"),
        "cost": 0 if any(run.unpriced for run in runs) else _ceiling(basis, "cost"),
        "duration": 60 * (_roomy(math.ceil(min(run.needs.duration, MAX_SECONDS) / 60) or 1 for run in timed)),
        "tool_calls": _count(run.needs.tool_calls for run in basis),
    }
    limits = {
        key: _tighter(min(cap, getattr(_LARGEST, key)), getattr(policy.limits, key))
        for key, cap in wanted.items()
        if cap > 0
    }
    stalled = sum(bool(run.stalls) for run in good)
    is_often = stalled > max(1, TOLERATED_STALLS * len(good))
    preset = "lenient" if is_often and policy.loops.no_progress != "balanced" else "balanced"
    tools = _for_tools(basis, policy, limits["tool_calls"])
    return Caps(limits, tools, "" if policy.loops.no_progress == "strict" else preset)


def _for_tools(basis: Sequence[Run], policy: Policy, in_all: float) -> dict[str, int]:
    uses = defaultdict(list)
    for run in basis:
        for name, calls in run.tools.items():
            uses[name].append(calls)
    caps = {
        name: int(_tighter(_count(counts), policy.tool(name).calls))
        for name, counts in sorted(uses.items(), key=lambda pair: (-sum(pair[1]), pair[0]))
        if len(counts) >= min(TOOL_SAMPLE, len(basis))
        and not (policy.tool(name).repeatable or name in policy.finish_tools)
    }
    return dict([(name, cap) for name, cap in caps.items() if cap <= in_all][:MAX_TOOLS])


def _tighter(cap: float, own: float | None) -> float:
    return cap if own is None else min(cap, own)


def _percentile(values: list[int], percent: int) -> int:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _roomy(values: Iterable[int], spare: int = 0) -> int:
    """Rounded up to two significant figures. Zero if there is no value."""
    usual = min(_percentile(list(values) or [0], PERCENTILE), _LARGEST.cost)
    cap = max(math.ceil(usual * HEADROOM), usual + spare)
    unit: int = 10 ** max(0, len(str(cap)) - 2)
    return -(-cap // unit) * unit


def _ceiling(basis: Sequence[Run], key: str) -> int:
    doubt = _percentile([getattr(run.doubt, key) for run in basis], PERCENTILE)
    return _roomy((getattr(run.needs, key) for run in basis), doubt)


def _count(values: Iterable[int]) -> int:
    return _roomy(values, SPARE_CALLS)
