"""Chooses limits from measured runs: room for the healthy ones, and for longer ones that the sample has missed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.config.values import MAX_AMOUNT, MAX_COUNT, MAX_SECONDS
from runbrake.offline import tails
from runbrake.offline.measures import PRESETS, Needs, Run, Spend

LEAST_HEADROOM = 1.5
"""A cap is at least this many times the most that a healthy run needed, even if all of them needed the same."""
MOST_STEP_HEADROOM = 4
MOST_HEADROOM = MOST_STEP_HEADROOM**2
"""That of the other caps. Each step sends the history again, so tokens and cost grow with the square of the steps."""
SPARE_CALLS = 2
"""The least headroom of a count of steps or calls, where half as much again would be next to none."""
RUNAWAY = 5
"""A run that took more than this many times the upper quartile of steps is not healthy, even if it completed."""
GAP = 3
"""A tail may be long, so that holds only beyond a gap: this many times the steps of the next healthy run."""
SMALL_SAMPLE = 30
"""With fewer healthy runs there is a warning. A tool that fewer of them used gets no cap, unless all used it."""
TINY_SAMPLE = 15
"""Fewer healthy runs, if they are a minority, may be just the easy tasks. The caps then allow for the others too."""
MAX_TOOLS = 50
TOLERATED_STALLS = 0.01
"""A preset of `no_progress` that would hit more than this share of the healthy runs gives way to a milder one."""
HABITUAL_STALLS = 0.1
"""If a preset would hit more than this share of all runs, the agent may stall on its way to a success too. It takes
enough healthy runs to show that it does not."""
_LARGEST = Needs(MAX_COUNT, MAX_COUNT, MAX_AMOUNT * money.UNIT, MAX_SECONDS, MAX_COUNT)
"""The largest value that a config takes for each limit."""


@dataclass(frozen=True)
class Caps:
    """The chosen caps.

    Each `hit_` method returns what a run spent after a cap would have refused or stopped it, or None if it would not.
    """

    limits: dict[str, float]
    tools: dict[str, int]
    no_progress: str
    """The preset, or "" to keep the policy's own, which may be `disabled`."""

    def hit_limit(self, key: str, run: Run) -> Spend | None:
        if getattr(run.needs, key) <= self.limits[key]:
            return None
        return run.course.spent_past_limit(key, self.limits[key])

    def hit_tool(self, name: str, run: Run) -> Spend | None:
        if run.tools.get(name, 0) <= self.tools[name]:
            return None
        return run.course.spent_past_call(name, self.tools[name])

    def hit_loops(self, run: Run) -> Spend | None:
        return run.stalls.get(self.no_progress)

    def hit_any(self, run: Run) -> Spend | None:
        hits = [self.hit_loops(run)]
        hits += [self.hit_limit(key, run) for key in self.limits]
        hits += [self.hit_tool(name, run) for name in run.tools if name in self.tools]
        # The cap that is met first saves the most.
        return max(filter(None, hits), default=None)

    @property
    def count(self) -> int:
        """How many of the caps can be the only one that a run meets."""
        tools = [cap for cap in self.tools.values() if cap < self.limits["tool_calls"]]
        return len(self.limits) + len(tools) + bool(self.no_progress)

    def most_stopped(self, good: Sequence[Run]) -> float:
        """Bound the share of future healthy runs that any cap hits. The caps were chosen with the `good` ones."""
        return tails.most_stopped(len(good), sum(self.hit_any(run) is not None for run in good), self.count)


def healthy(runs: Sequence[Run]) -> list[Run]:
    """Return the runs that are marked as a success, and the unmarked ones that completed without running away."""
    return _without_runaways([run for run in runs if run.ended_well])


def _without_runaways(runs: Sequence[Run]) -> list[Run]:
    if not runs:
        return []
    usual = RUNAWAY * _percentile([run.needs.steps for run in runs], 75)
    longest = 0
    kept = []
    for run in sorted(runs, key=lambda run: run.needs.steps):
        ran_away = run.needs.steps > max(usual, GAP * longest) or len(run.stalls) == len(PRESETS)
        if run.success or not ran_away:
            kept.append(run)
            longest = run.needs.steps
    return kept


def are_too_few(good: Sequence[Run], runs: Sequence[Run]) -> bool:
    """Say whether the healthy runs are too few to choose caps by themselves."""
    return len(good) < TINY_SAMPLE and 2 * len(good) < len(runs)


def choose(runs: Sequence[Run], good: Sequence[Run], policy: Policy) -> Caps:
    """Choose caps that leave room for the `good` runs. No cap is looser than the policy's own."""
    preset = _preset(runs, good, policy)
    if are_too_few(good, runs):
        good = _without_runaways(runs) or runs
    # A run that the preset would have hit used more than it needed, so it counts only if there is no other.
    basis = [run for run in good if preset not in run.stalls] or good

    # No cap has less headroom than the steps, or it would be met by a run that is merely longer.
    steps = tails.of(run.needs.steps for run in basis)
    headroom = min(max(steps.growth, LEAST_HEADROOM), MOST_STEP_HEADROOM)
    # A cap of zero means that there is nothing to go by, and it is left out.
    wanted = {
        "steps": min(_raised(steps.top, headroom, SPARE_CALLS), MOST_STEP_HEADROOM * steps.top),
        "tokens": _ceiling_cap(basis, "tokens", headroom),
        "cost": _ceiling_cap(basis, "cost", headroom),
        "duration": _duration_cap(basis, headroom),
        "tool_calls": _cap((run.needs.tool_calls for run in basis), headroom, SPARE_CALLS),
    }
    if any(run.unpriced for run in runs):
        del wanted["cost"]
    limits = {}
    for key, cap in wanted.items():
        if cap > 0:
            allowed = min(cap, getattr(_LARGEST, key))
            limits[key] = _tighter(allowed, getattr(policy.limits, key))
    return Caps(limits, _tool_caps(basis, policy, headroom, limits.get("tool_calls", 0)), preset)


def _preset(runs: Sequence[Run], good: Sequence[Run], policy: Policy) -> str:
    """Choose `no_progress`, and never loosen the policy's own."""
    own = policy.loops.no_progress
    if own == "strict":
        return ""
    for preset in PRESETS:
        hits_the_healthy = _stalled(preset, good) > TOLERATED_STALLS * len(good)
        is_untried = are_too_few(good, runs) and _stalled(preset, runs) > HABITUAL_STALLS * len(runs)
        if preset == own or not (hits_the_healthy or is_untried):
            return preset
    return ""


def _stalled(preset: str, runs: Sequence[Run]) -> int:
    return sum(preset in run.stalls for run in runs)


def _tool_caps(basis: Sequence[Run], policy: Policy, headroom: float, all_calls_cap: float) -> dict[str, int]:
    """Choose `calls` for the tools that were used most, in that order."""
    calls_per_run = defaultdict(list)
    for run in basis:
        for name, calls in run.tools.items():
            calls_per_run[name].append(calls)
    # A tool that is mostly called once shows no tail. Yet all that a long run adds to a usual one may go to that tool.
    all_calls = [run.needs.tool_calls for run in basis]
    spare = max(SPARE_CALLS, int(tails.of(all_calls).top) - _percentile(all_calls, 50))
    caps: dict[str, int] = {}
    for name in sorted(calls_per_run, key=lambda name: (-sum(calls_per_run[name]), name)):
        rule = policy.tool(name)
        # A tool that few runs use is often what one kind of task uses a lot, and the sample may have no such task.
        is_rare = len(calls_per_run[name]) < min(SMALL_SAMPLE, len(basis))
        if is_rare or rule.repeatable or name in policy.finish_tools:
            continue
        cap = int(_tighter(_cap(calls_per_run[name], headroom, spare), rule.calls))
        # A cap above the one on all calls could never be reached.
        if cap <= all_calls_cap and len(caps) < MAX_TOOLS:
            caps[name] = cap
    return caps


def _tighter(cap: float, own: float | None) -> float:
    return cap if own is None else min(cap, own)


def _percentile(values: list[int], percent: int) -> int:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def _cap(values: Iterable[float], least_headroom: float, spare: int = 0) -> int:
    """Return a cap for these values, with the headroom that their tail calls for."""
    tail = tails.of(min(value, _LARGEST.cost) for value in values)
    return _raised(tail.top, min(max(tail.growth, least_headroom), MOST_HEADROOM), spare)


def _raised(top: float, headroom: float, spare: int) -> int:
    """Multiply a need, add at least `spare`, and round up to two significant figures."""
    # A log may lack its tool calls or its steps, so a need of nothing is no evidence.
    if not top:
        return 0
    cap = math.ceil(max(top * headroom, top + spare))
    unit: int = 10 ** max(0, len(str(cap)) - 2)
    return -(-cap // unit) * unit


def _ceiling_cap(basis: Sequence[Run], key: str, headroom: float) -> int:
    """Choose `tokens` or `cost`. A live proxy admits a call on a cautious estimate, so the cap leaves room for that."""
    margin = _percentile([getattr(run.margin, key) for run in basis], 95)
    return _cap((getattr(run.needs, key) for run in basis), headroom, margin)


def _duration_cap(basis: Sequence[Run], headroom: float) -> int:
    """Choose `duration`, in seconds that make whole minutes. It is zero if no run has times."""
    seconds = [min(run.needs.duration, MAX_SECONDS) for run in basis if run.is_timed]
    minutes = [math.ceil(each / 60) or 1 for each in seconds]
    return 60 * _cap(minutes, headroom)
