"""The config loader: one case a mistake, with its exact message."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbrake.config.load import ConfigError, is_scenarios, load, yaml_files
from runbrake.money import UNIT

EXAMPLES = [path for path in yaml_files(Path(__file__).parents[2] / "policies") if not is_scenarios(path)]
RESEARCH = next(path for path in EXAMPLES if path.stem == "research")
POLICY = "policies:\n  - name: a\n    "
VALID = "policies: [{name: a}]\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(source):
        Path("c.yaml").write_bytes(source.encode() if isinstance(source, str) else source)
        try:
            return load(Path("c.yaml")).config
        except ConfigError as error:
            return str(error).replace("c.yaml:", "")

    return read


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_each_example_loads_without_a_warning(path):
    assert load(path).warnings == []


def test_the_research_example():
    config = load(RESEARCH).config
    [policy] = config.policies

    assert (config.currency, policy.limits.steps, policy.tool("call_external_api").charge) == ("GBP", 12, UNIT // 20)
    assert [rule.calls for rule in policy.tools.values()] == [3, 12, 6, 2]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("limit: {steps: 3}", "unknown key 'limit'; did you mean 'limits'?"),
        ("limits: {steps:3}", "unknown key 'steps:3'; put a space after the colon"),
        ("limits: {steps: }", "'steps' has an empty value; give it one, or leave it out"),
        ("limits: {cost: null}", "'cost' has an empty value; give it one, or leave it out"),
        ("limits:", "'limits' has an empty value; give it one, or leave it out"),
        ("limits: 12", "limits: expected a mapping of keys to values"),
        ("limits: {steps: 3, steps: 4}", "duplicate key 'steps', first set on line 3"),
        ("limits: {steps: 3, Steps: 4}", "duplicate key 'steps', first set on line 3"),
        ("limits: {steps: true}", "steps: 'true' is not a whole number"),
        ("limits: {steps: off}", "steps: 'off' is not a whole number"),
        ("limits: {steps: 1.5}", "steps: '1.5' is not a whole number"),
        ("limits: {steps: -1}", "steps: '-1' is negative"),
        ("limits: {steps: [1]}", "steps: expected a whole number, not a list"),
        ("limits: {tokens: 200.000}", "tokens: '200.000' is ambiguous: write a whole number without a point"),
        ("limits: {cost: .nan}", "cost: '.nan' is not an amount of money"),
        (
            "limits: {cost: 0,05}",
            "cost: '0,05' is ambiguous: write decimals with a point, and group thousands in threes",
        ),
        ("limits: {cost: £0.05}", "cost: '£0.05' is not an amount in USD, the config's `currency`"),
        ("limits: {cost: 5k}", "cost: '5k' is not an amount in USD, the config's `currency`"),
        ("limits: {cost: 1e-10}", "cost: '1e-10' has more than nine decimal places"),
        (
            "limits: {duration: 90}",
            "duration: '90' is not a duration: write a number with a unit, such as 90s, 10m, 1h30m or 7d",
        ),
        ("limits: {duration: 0s}", "duration: '0s' must be above zero and at most 3650d"),
        ("limits: {warn_at: 80}", "warn_at: '80' is not a share above 0 and up to 1, such as 0.8 or 80%"),
        ("announce: maybe", "announce: expected true or false"),
        (
            "tools: {*: {calls: 0}}",
            "not valid YAML: expected alphabetic or numeric character, but found ':'; "
            "put a glob that starts with * in quotes",
        ),
        ("loops: {identical: {}}", "identical: set at least one of notice_at, refuse_at and stop_at"),
        (
            "loops: {identical: {refuse_at: 5, stop_at: 3}}",
            "identical: refuse_at (5) is above stop_at (3), so it would never be reached",
        ),
        ("loops: {identical: {stop_at: 1}}", "stop_at: must be greater than or equal to 2"),
        ("loops: {identical: {within: row, stop_at: 2}}", "within: must be 'streak' or 'trajectory'"),
        ("text_actions: regex", "text_actions: expected react or json, or a mapping with a `pattern`"),
        (
            "text_actions: {pattern: '(?P<tool>x)'}",
            "pattern: expected a regular expression with the groups (?P<tool>...) and (?P<args>...)",
        ),
        (
            "text_actions: {pattern: '('}",
            "pattern: not a regular expression: missing ), unterminated subpattern at position 0",
        ),
        ("stop_status: 200", "stop_status: 200 is not the status of a refusal; use one from 400 to 499, such as 403"),
        (
            "stop_status: 503",
            "stop_status: clients take 503 for an outage, and retry it; use one from 400 to 499, such as 403",
        ),
        ("extends: aa", "extends: no policy is named 'aa'; did you mean 'a'?"),
        ("extends: a", "extends: 'a' leads back to this policy"),
    ],
)
def test_a_mistake_in_a_policy(read, setting, message):
    assert read(POLICY + setting) == f"3: {message}"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "1: the key 'policies' is required here"),
        ("- a", "1: expected a mapping with keys such as `version` and `policies`"),
        ("policies: []", "1: policies: list at least one, or every request is refused"),
        ("policies:\n  - limits: {}", "2: the key 'name' is required here"),
        ("policies:\n  - name: a\n  - name: a", "3: a policy named 'a' is already defined at 2"),
        (
            "policies:\n\t- name: a",
            r"2: not valid YAML: found character '\t' that cannot start any token; indent with spaces, not tabs",
        ),
        (
            "```yaml\n" + VALID,
            "1: not valid YAML: found character '`' that cannot start any token; remove the Markdown fence",
        ),
        (
            POLICY + "limits: {cost: £1}\ncurrency: GBP.",
            "4: currency: expected a three-letter code, such as USD or GBP",
        ),
        (VALID + "usd_rate: 0.79", "2: usd_rate: the currency is USD, so there is nothing to convert; set `currency`"),
        (
            VALID + "budgets: {b: {cost: 1, per: day, by: team}}",
            "2: by: 'team' is not label.NAME, header.NAME, policy or user",
        ),
        (
            VALID + "budgets: {b: {cost: 1, per: day, by: header.X-Api-Key}}",
            "2: by: 'header.X-Api-Key' may hold a credential, "
            "and a budget stores and shows the values that it is split by",
        ),
        (
            VALID + "budgets: {b: {cost: 1, per: day, warn_at: 80}}",
            "2: warn_at: '80' is not a share above 0 and up to 1, such as 0.8 or 80%",
        ),
        (
            VALID + "upstreams: {a: {kind: mcp, url: 'http://a', headers: {b: Bearer $KEY}}}",
            "2: b: write a variable as ${NAME}, and a file as ${file:PATH}",
        ),
        (VALID + "version: 2", "2: version: this release reads version 1, not 2"),
        (VALID + "currency: pounds", "2: currency: expected a three-letter code, such as USD or GBP"),
        (VALID + "---\n" + VALID, "3: a second YAML document; a config file holds one"),
        (
            VALID + "upstreams: {t: {kind: mcp, url: 'http://a'}}",
            "2: t: the name 't' is taken by the path prefix /t/ID/",
        ),
        (
            VALID + "upstreams: {a: {kind: mcp, url: docs}}",
            "2: url: expected an http:// or https:// URL, in ASCII and without spaces",
        ),
        (
            VALID + "upstreams: {a: {kind: mcp, url: 'http://u:pw@a'}}",
            "2: url: the URL must not hold a user, a password, a query or a fragment",
        ),
        (
            VALID + "upstreams: {a: {kind: mcp, url: 'http://a', refusal_status: 200}}",
            "2: refusal_status: only an upstream of kind http takes this key",
        ),
        (VALID + "prices: {m: {input: 3}}", "2: the key 'output' is required here"),
        (
            VALID.encode() + "# £".encode("cp1252"),
            "2: not valid YAML: a control character, or bytes that are not UTF-8; save the file as UTF-8",
        ),
        ("a: &a [*a]", "1: more than 100,000 values or 32 levels, with aliases expanded"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "1: more than 100,000 values or 32 levels, with aliases expanded",
        ),
    ],
)
def test_a_mistake_in_the_file(read, source, message):
    assert read(source) == message


def test_every_mistake_is_reported_at_once_and_an_inherited_one_once(read):
    source = "curency: GBP\npolicies:\n  - {name: a, limits: {steps: many}}\n  - {name: b, extends: a, announce: 3}\n"

    assert [line.split(":")[0] for line in read(source).splitlines()] == ["1", "3", "4"]


@pytest.mark.parametrize(
    ("key", "spellings", "value"),
    [
        ("tokens", ["200000", "200,000", "200_000", "'200 000'", "200k", "2e5", "0200000", "0.2M"], 200_000),
        ("tokens", ["2,000,000"], 2_000_000),
        ("cost", ["0.05", "$0.05", ".05", "'0.050'", "0.05 USD", "usd 0.05", "5e-2"], UNIT // 20),
        ("cost", ["1,200.50", "$1,200.50"], 1200 * UNIT + UNIT // 2),
        ("duration", ["90m", "90 min", "1h30m", "1.5 Hours", "5400s", "1h 30m"], 5400),
    ],
)
def test_values_as_people_write_them(read, key, spellings, value):
    for written in spellings:
        for layout in (f"limits: {{{key}: {written}, steps: 1}}", f"limits:\n      {key}: {written}"):
            assert getattr(read(POLICY + layout).policies[0].limits, key) == value, layout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(read, encoding):
    source = RESEARCH.read_text("utf-8").replace("\n", "\r\n").replace("limits", "Limits").replace("GBP", "gbp")

    assert read(source.encode(encoding)) == load(RESEARCH).config


def test_a_policy_may_be_named_in_any_language(read):
    assert read("policies: [{name: équipe 研究}]").policies[0].name == "équipe 研究"


def test_a_config_loads_without_its_secrets(read):
    config = read(VALID + "upstreams: {a: {kind: mcp, url: 'http://a', headers: {b: '${NOT_SET} ${file:absent}'}}}")

    assert config.upstreams["a"].headers == {"b": "${NOT_SET} ${file:absent}"}


def test_anchors_and_merge_keys(read):
    config = read(
        "policies:\n  - {name: a, limits: &base {steps: 1, tokens: 2}}\n  - {name: b, limits: {<<: *base, steps: 3}}"
    )

    assert (config.policies[1].limits.steps, config.policies[1].limits.tokens) == (3, 2)


def test_extends_overrides_key_by_key_and_inherits_no_match(read):
    child, _, _ = read("""
        policies:
          - {name: child, extends: parent, limits: {steps: 5}, tools: {"get_x*": {calls: 9}, pay: {calls: 2}}}
          - {name: parent, extends: root, match: {labels: {a: b}}, tools: {"get_*": {calls: 1}, pay: {price: 1}}}
          - {name: root, limits: {steps: 1, refusals: 0}}
    """).policies

    assert (child.limits.steps, child.limits.refusals, child.match.labels) == (5, 0, {})
    assert [child.tool(name).calls for name in ("get_xy", "get_y", "pay")] == [9, 1, 2]
    assert child.tool("pay").price == UNIT


def test_a_folder_is_read_in_name_order(tmp_path):
    (tmp_path / "20-base.yml").write_text("version: 1\npolicies: [{name: base, limits: {cost: £1}}]")
    (tmp_path / "10-team.yaml").write_text("version: 1\ncurrency: GBP\npolicies: [{name: team, extends: base}]")
    (tmp_path / "..data.yaml").write_text("not read")
    (tmp_path / "README.md").write_text("not read")

    assert [(p.name, p.limits.cost) for p in load(tmp_path).config.policies] == [("team", UNIT), ("base", UNIT)]

    (tmp_path / "30-clash.yaml").write_text("\ncurrency: EUR")
    with pytest.raises(ConfigError, match=r"30-clash.yaml:2: 'currency' is set differently at .*10-team.yaml:2"):
        load(tmp_path)


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(ConfigError, match="cannot read this file: No such file"):
        load(tmp_path / "absent.yaml")
    with pytest.raises(ConfigError, match="holds no"):
        load(tmp_path)


@given(st.sampled_from(EXAMPLES), st.data())
def test_a_damaged_file_loads_or_is_a_config_error(tmp_path_factory, example, data):
    source = example.read_text("utf-8")
    at = data.draw(st.integers(0, len(source)))
    damage = data.draw(st.text("{}[]:,*&!|>-'\"\n ~0.e<", max_size=4))
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(source[:at] + damage + source[at + data.draw(st.integers(0, 12)) :], "utf-8")

    with suppress(ConfigError):
        assert load(path).config.policies
