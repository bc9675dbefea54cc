"""The keys of a shared budget: one case a mistake, with its line."""

import jsonschema
import pytest
import yaml

from runbrake.config.describe import json_schema
from runbrake.config.load import ConfigError, load

HEAD = "policies: [{name: a}]\nbudgets:\n  b:\n    "
TEAM = "match: {labels: {team: x}}"


@pytest.fixture
def read(tmp_path):
    def read(source):
        path = tmp_path / "c.yaml"
        path.write_text(source)
        try:
            return load(path).config
        except ConfigError as error:
            return str(error).replace(f"{path}:", "")

    return read


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["per: day"], "3: b: a budget sets `cost`, or `calls` with `tool`"),
        (["per: day", "tool: a"], "3: b: a budget sets `cost`, or `calls` with `tool`"),
        (["per: day", "calls: 1"], "3: b: `calls` counts the calls of tools, so name them in `tool`"),
        (["per: day", "tool: a", "calls: 1.5"], "6: calls: '1.5' is not a whole number"),
        (["per: day", "calls: 1", "tool: []"], "6: tool: name at least one tool, or leave the key out"),
        (["cost: 1", "per: year"], "5: per: must be 'hour', 'day', 'week', 'month', or a duration such as 10m"),
        (["cost: 1", "per: 600"], "5: per: '600' is not a duration"),
        (["cost: 1", "per: 1500ms"], "5: per: '1500ms' is not a whole number of seconds"),
        (["cost: 1", "per: day", "by: users"], "6: by: 'users' is not label.NAME, header.NAME, policy or user"),
        (["cost: 1", "per: day", "by: user", "missing: allow"], "7: missing: must be 'refuse' or 'skip'"),
        (["cost: 1", "per: day", "missing: skip"], "3: b: `missing: skip` does nothing"),
        (["cost: 1", "per: day", "overrides: [{cost: 2}]"], "6: the key 'match' is required here"),
        (["cost: 1", "per: day", f"overrides: [{{{TEAM}}}]"], "6: overrides: an override sets `cost` or `calls`"),
        (["cost: 1", "per: day", "overrides: [{match: {}, cost: 2}]"], "6: overrides: this `match` fits every"),
        (["cost: 1", "per: day", f"overrides: [{{{TEAM}, calls: 2}}]"], "3: b: an override sets `calls`, and the"),
        (
            ["cost: 1", "per: day", f"overrides: [{{match: {{labels: {{team: '*'}}}}, cost: 2}}, {{{TEAM}, cost: 3}}]"],
            "3: b: override 2 never applies: override 1 fits all that it does",
        ),
    ],
)
def test_a_mistake_in_a_budget(read, keys, message):
    assert read(HEAD + "\n    ".join(keys)).startswith(message)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        (["calls: 1", "tool: mcp__mail__send"], "6: warning: 'mcp__mail__send' matches no call"),
        (["cost: 1", "tool: send"], "5: warning: no tool has a price"),
    ],
)
def test_a_budget_that_could_never_be_reached_gets_a_warning(tmp_path, keys, warning):
    path = tmp_path / "c.yaml"
    path.write_text(HEAD + "\n    ".join(["per: day", *keys]))

    [found] = load(path).warnings

    assert str(found).startswith(f"{path}:{warning}")


def test_a_mistake_in_the_ledger(read):
    assert read("policies: [{name: a}]\nledger:\n  users: all") == "3: users: expected true or false"


def test_a_budget_reads_the_same_however_it_is_written(read):
    clean = read(HEAD + "{calls: 1000, tool: [a], per: 10m, by: [user], missing: skip}")

    assert read(HEAD + "{Calls: 1k, tool: ' a', per: 600 Seconds, by: User, missing: SKIP}") == clean


def test_the_editors_schema_takes_every_key():
    budget = f"{{calls: 1, cost: 2, tool: a, per: 10m, by: user, missing: skip, overrides: [{{{TEAM}, calls: 2}}]}}"
    validator = jsonschema.Draft7Validator(json_schema())

    assert validator.is_valid(yaml.safe_load(f"{HEAD}{budget}\nledger: {{users: true}}"))
    assert validator.is_valid(yaml.safe_load(HEAD + "{cost: 1, per: day}"))
    assert not validator.is_valid(yaml.safe_load(HEAD + "{cost: 1, per: year}"))
