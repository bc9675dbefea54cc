"""Whatever the shape of a run, a late step takes no more work than an early one."""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import runbrake
from tests.support.run_shapes import POLICY, SHAPES, Run

SOURCE = str(Path(runbrake.__file__).parent)
WINDOWS = str(Path(SOURCE, "core", "loops"))
"""The work on the latest calls grows until their window is full, and is then the same in each step."""


@contextmanager
def lines_run():
    """Counts the lines of runbrake that are run, by function."""
    counts = Counter()

    def count(frame, event, _):
        path = frame.f_code.co_filename
        if path.startswith(SOURCE) and not path.startswith(WINDOWS):
            counts[frame.f_code.co_qualname] += 1
            return count
        return None

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        yield counts
    finally:
        sys.settrace(earlier)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
async def test_a_late_step_runs_as_few_lines_as_an_early_one(start, provider, shape):
    proxy = await start(POLICY, **Run.sections(provider))
    run = Run(shape, provider, "run")

    async def cheapest_of(steps):
        """Work in the background falls on some steps and not on others."""
        found = []
        for _ in range(steps):
            with lines_run() as counts:
                await run.step(proxy)
            found.append(counts)
        return min(found, key=Counter.total)

    await run.advance(proxy, 8)
    early = await cheapest_of(4)
    await run.advance(proxy, 100)
    late = await cheapest_of(4)

    assert late.total() < 1.15 * early.total(), (late - early).most_common(5)
