"""A large table behaves as a small one does, and its copies share their entries."""

import random

import pytest

from runbrake import bounded
from runbrake.bounded import BoundedMap, LayeredMap


def change(table, action, key, value):
    if action == "pop":
        return table.pop(key, None)
    if action == "assign" and key in table:
        table[key] = value
    elif action == "clear":
        table.clear()
    else:
        table.put(key, value)
    return len(table), table.get(key + 1), key + 2 in table


@pytest.mark.parametrize("seed", range(5))
def test_a_layered_map_and_all_its_earlier_copies_equal_plain_ones(monkeypatch, seed):
    monkeypatch.setattr(bounded, "MAX_CHANGES", 6)
    dice, pairs = random.Random(seed), [(BoundedMap(20), LayeredMap(20, {}))]
    for value in range(1500):
        if dice.random() < 0.3:
            pairs.append(tuple(table.copy() for table in dice.choice(pairs[-2:])))
        plain, layered = dice.choice(pairs[-2:])
        [action] = dice.choices(["put", "pop", "assign", "clear"], [100, 20, 20, 1])
        key = dice.randrange(40)

        assert change(layered, action, key, value) == change(plain, action, key, value)

    for plain, layered in pairs:
        assert (list(layered.items()), list(reversed(layered))) == (list(plain.items()), list(reversed(plain)))
        assert plain == layered


def test_the_copies_of_a_full_table_seldom_copy_its_entries():
    table, bases = BoundedMap(4096), []
    for key in range(4096):
        table.put(key, 0)

    for key in range(4096, 5096):
        table = table.copy()
        table.put(key, 0)
        bases.append(table._layers.shared)

    assert list(table) == list(range(1000, 5096))
    assert len(set(map(id, bases))) < 20
