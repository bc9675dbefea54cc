"""Callers with the same bytes share a memo. With it or without, each is sent the same and records the same."""

import random
import re

import pytest

from runbrake.formats import memos
from runbrake.formats.documents import loads
from tests.support import responses_shapes
from tests.support.engine import Trajectory
from tests.support.long_runs import REPLIES, LongRun, calls
from tests.support.provider import Turn

POLICY = "{limits: {refusals: 999, cost: 999}, tools: {read: {max_result_bytes: %d}, banned: {calls: 0}}}"


def ask(run, turns):
    """Ask, and return all that came of it."""
    count = len(run.trajectory.events)
    run.ask(*turns)
    # Each try names its steps anew.
    return run.sent, [re.sub(r"key\d+", "key", repr(event)) for event in run.trajectory.events[count:]]


@pytest.mark.slow
@pytest.mark.parametrize("name", REPLIES)
def test_branches_twins_and_retries_get_what_they_would_with_no_memo(monkeypatch, name):
    chance = random.Random(name)
    trajectories = [Trajectory(POLICY % size) for size in (200, 200, 300)]
    runs = [LongRun(name, each, "word " * 4000) for each in (*trajectories, trajectories[0])]
    for number in range(30):
        monkeypatch.setattr(responses_shapes, "new_id", f"{{}}_{number}".format)
        run = chance.choice(runs)
        owner = trajectories.index(run.trajectory)
        if chance.random() < 0.4:
            other = chance.choice(runs).messages
            turns_at = [at for at, message in enumerate(other) if loads(message)["role"] == "assistant"]
            run.messages = other[: chance.choice([*turns_at, None, None, None])]
        hidden = [Turn(f"Secret of {owner}.", calls("banned").calls)] * chance.randrange(2)
        turns = [*hidden, calls("read", *chance.choices(["read", "banned"], k=2))]

        state = run.trajectory.state
        with monkeypatch.context() as patch:
            patch.setattr(memos, "LARGEST_BODY", 0)
            expected = ask(run, turns)
        run.trajectory.state = state

        assert ask(run, turns) == expected
        assert not [other for other in {0, 1, 2} - {owner} if b"Secret of %d" % other in run.sent]
        if chance.random() < 0.8:
            run.step(*turns, result=chance.choice(["ok", "word " * 80]))
