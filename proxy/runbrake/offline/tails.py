"""What a sample of runs says about longer runs that it does not hold: a margin, and a bound that assumes no shape."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

ONE_IN = 1000
"""A cap aims at the need of one healthy run in so many. The aim is this far out because several caps apply at once, and
because a small sample often makes a tail look shorter than it is."""
CONFIDENCE = 0.95
_PRECISION = 1000
"""A bound is rounded up to a whole number of these parts."""
_MOST_RUNS = 10**6


class Tail(NamedTuple):
    top: float
    """The largest value. Of a sample of ONE_IN or more, that share is passed over."""
    growth: float
    """How many times `top` the value of one run in ONE_IN is estimated to be."""


def of(values: Iterable[float]) -> Tail:
    """Extend a sample's tail as a power law, with Hill's estimate of its exponent from the upper half.

    So the growth is larger for a wider spread and for a smaller sample, and is 1 if there is no spread. A power law
    falls off more slowly than the lengths of runs mostly do, which errs towards room.
    """
    falling = sorted((value for value in values if value > 0), reverse=True)
    if not falling:
        return Tail(0, 1)
    size = len(falling)
    top = falling[size // ONE_IN]
    half = size // 2
    if not half or size >= ONE_IN:
        return Tail(top, 1)
    spread = fmean(math.log(value / falling[half]) for value in falling[:half])
    return Tail(top, (ONE_IN / size) ** spread)


def most_stopped(runs: int, hit: int, limits: int) -> float:
    """Bound the share of future runs that some limits stop, given that they `hit` so many of the runs they came from.

    The share in the sample says little, since each limit was put above it. But whatever their distribution, n runs
    divide the future ones into n + 1 blocks that are equally likely on average (Tukey, 1947). Each limit gives up one
    block, the one beyond its largest run, and each hit gives up another. That makes this Clopper and Pearson's upper
    bound, with one more failure for each limit after the first.
    """
    failures = hit + limits - 1

    def is_ruled_out(parts: int) -> bool:
        return _chance_of_at_most(failures, runs, parts / _PRECISION) <= 1 - CONFIDENCE

    return bisect_left(range(_PRECISION), True, lo=1, key=is_ruled_out) / _PRECISION


def runs_for(share: float, limits: int) -> int:
    """Return the fewest runs, none of them hit, that bound the stops of so many limits at `share`."""
    return bisect_left(range(_MOST_RUNS), True, key=lambda runs: most_stopped(runs, 0, limits) <= share)


def _chance_of_at_most(failures: int, trials: int, rate: float) -> float:
    if failures >= trials:
        return 1
    # Logarithms keep the terms of a large sample within the range of a float.
    chance = 0.0
    for count in range(failures + 1):
        ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
        chance += math.exp(ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))
    return chance
