"""Caps from a few made-up runs with long tails are tried on many more of the same kind."""

import math
from random import Random
from statistics import fmean

import pytest

from runbrake.config.policy import Policy
from runbrake.offline import caps, tails
from runbrake.offline.measures import Course, Needs, Run

POLICY = Policy(name="p")
LENGTHS = {
    "narrow": lambda random: random.gauss(8, 1.5),
    "geometric": lambda random: random.expovariate(1 / 12),
    "log-normal": lambda random: random.lognormvariate(3, 0.9),
    "power law": lambda random: 5 * random.paretovariate(2),
    "two kinds of task": lambda random: random.lognormvariate(1.5 + 2 * (random.random() < 0.15), 0.4),
}


def run_of(steps, tokens_a_step=100, edits=1):
    tokens = int(tokens_a_step * steps**2)
    tools = {"edit": edits, "shell": steps}
    return Run(Needs(steps, tokens, tokens * 3000, 0, steps + edits), tools, Course(), {}, True, True, False, "")


def made_up(random, length):
    steps = max(1, round(length(random)))
    # Most runs edit once, and a few do so at many of their steps.
    edits = 1 + random.randrange(steps) * (random.random() < 0.05)
    return run_of(steps, random.lognormvariate(6, 0.6), edits)


def choose(runs):
    return caps.choose(runs, runs, POLICY)


def is_hit(chosen, run):
    over_a_limit = any(getattr(run.needs, key) > cap for key, cap in chosen.limits.items())
    return over_a_limit or any(run.tools[name] > cap for name, cap in chosen.tools.items())


@pytest.mark.parametrize("kind", LENGTHS)
def test_caps_from_30_to_60_runs_spare_98_percent_of_the_others(kind):
    random = Random(kind)
    others = [made_up(random, LENGTHS[kind]) for _ in range(500)]
    shares = []
    for _ in range(60):
        sample = [made_up(random, LENGTHS[kind]) for _ in range(random.randint(30, 60))]
        chosen = choose(sample)
        shares.append(fmean(is_hit(chosen, run) for run in others))

        assert chosen.limits["steps"] <= 4 * max(run.needs.steps for run in sample)
        assert shares[-1] <= chosen.most_stopped(sample)
    assert fmean(shares) <= 0.02


def test_the_margin_grows_with_the_spread_and_shrinks_with_the_size():
    def cap(lengths, times):
        return choose([run_of(steps) for steps in lengths] * times).limits["steps"]

    wide = (8, 10, 12, 14, 17, 20)
    assert cap(wide, 5) > cap(wide, 20) > cap(wide, 150) == cap([20], 30) == 30
    assert cap(wide, 5) > cap((15, 16, 17, 18, 19, 20), 5)


def test_one_extreme_run_among_thousands_does_not_set_the_caps():
    assert choose([run_of(10)] * 2000 + [run_of(900)]).limits["steps"] == 15


def test_a_long_tail_of_unmarked_runs_is_healthy_up_to_a_gap():
    runs = [run_of(steps)._replace(success=None) for steps in [2] * 40 + [6, 15, 40, 100, 900]]

    assert sorted(run.needs.steps for run in caps.healthy(runs))[-2:] == [40, 100]


def test_a_tool_that_few_runs_used_gets_no_cap():
    runs = [run_of(5)._replace(tools={"often": 1, "seldom": 1} if at < 29 else {"often": 1}) for at in range(60)]

    assert list(choose(runs).tools) == ["often"]


def test_the_bound_holds_as_often_as_it_says_where_limits_have_no_margin_and_nothing_in_common():
    random = Random(0)
    bound = tails.most_stopped(40, hit=0, limits=4)

    # Needs are uniform from 0 to 1, so the share of runs that pass every limit is the product of the limits.
    shares = [1 - math.prod(max(random.random() for _ in range(40)) for _ in range(4)) for _ in range(2000)]

    assert 0.03 < fmean(share > bound for share in shares) < 0.065


@pytest.mark.parametrize(("runs", "hit", "bound"), [(59, 0, 0.05), (100, 5, 0.103), (100_000, 1000, 0.011), (3, 3, 1)])
def test_for_one_limit_the_bound_is_that_of_clopper_and_pearson(runs, hit, bound):
    assert tails.most_stopped(runs, hit, limits=1) == bound
