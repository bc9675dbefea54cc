"""The index of open grants finds what a look at all of them would."""

import random

import pytest

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.calls import Calls
from runbrake.core.state.grants import labels_of
from runbrake.store import snapshots
from runbrake.store.hidden_turns import Contents
from runbrake.store.logs import Head


def any_event(dice):
    key, word = str(dice.randrange(30)), dice.choice("abc")
    granted = ev.CallGranted(
        grant=key,
        tool=word,
        fingerprint=dice.choice("abc"),
        call_id=dice.choice(["", "a", key]),
        request=dice.choice("abc"),
        at_endpoint=dice.random() < 0.2,
    )
    events = [
        granted,
        ev.CallClaimed(key, withdrawn=dice.random() < 0.5),
        ev.CallSettled(key, word, word, paused=dice.random() < 0.5),
        ev.HoldCharged(key),
        ev.ResultsSeen([key]),
        ev.GrantsReleased([key]),
        ev.UserSpoke("", afresh=True),
    ]
    return dice.choices(events, [40, 10, 10, 5, 10, 5, 1])[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_index_follows_every_change_to_the_grants(monkeypatch, seed):
    monkeypatch.setattr("runbrake.core.state.calls.FEW_GRANTS", 3)
    monkeypatch.setattr("runbrake.bounded.LARGE", 8)
    dice, state, indexed = random.Random(seed), State(calls=Calls(grants=BoundedMap(10))), 0
    for at in range(400):
        state = state.fork()
        state.apply(any_event(dice), at)
        if at % 50 == 0:
            state = snapshots.decode(snapshots.encode(Head(), state)[0], Contents()).state

        calls = state.calls
        grants = list(calls.grants.values())
        waiting = [grant for grant in grants if grant.status == "waiting"]
        labels = {label for grant in grants for label in labels_of(grant)}
        assert calls.candidates_for_any(labels) == grants
        assert dict(calls.waiting()) == {grant.event.call_id: grant.event for grant in waiting}
        assert list(calls.waiting_with_id("a")) == [grant for grant in waiting if grant.event.call_id == "a"]
        if not calls.candidates(("tool", "no such tool")):
            indexed += 1
            for label in labels:
                assert list(calls.candidates(label)) == [grant for grant in grants if label in labels_of(grant)]
    assert indexed > 200
