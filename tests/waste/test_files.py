"""`runbrake waste FILE...`, on recordings that have no usage."""

import json
from decimal import Decimal

import pytest

from runbrake.cli.main import main
from tests.offline.test_logs import LAYOUTS
from tests.support import logs

CONFIG = """
prices: {m: {input: 10, output: 0, cache_read: 1}, test-model: {input: 10, cache_read: 1, cache_write: 20, output: 100}}
policies: [{name: p, tools: {status: {repeatable: true}}}]
"""


def recording(*calls):
    """A task of 2,000 tokens, and a step for each tool, argument and result. A call has 4 tokens."""
    messages = [{"role": "user", "content": "task" * 2000}]
    for number, (tool, argument, result) in enumerate(calls):
        function = {"name": tool, "arguments": json.dumps({"q": argument}).ljust(16 - len(tool))}
        messages.append({"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return {"id": "run", "model": "m", "messages": [*messages, {"role": "assistant", "content": "Done."}]}


@pytest.fixture
def waste(tmp_path, monkeypatch, capsys):
    def run(document, *flags):
        (tmp_path / "c.yaml").write_text(CONFIG)
        (tmp_path / "runs.jsonl").write_text(document if isinstance(document, str) else json.dumps(document))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("gc.set_threshold", lambda *_: None)
        monkeypatch.setattr("sys.argv", ["runbrake", "waste", "--config", "c.yaml", *flags])
        return main(), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "spent", "resent"), [((), "0.26012", "0.1"), (("--assume-cache",), "0.134084", "0.01")]
)
def test_a_recording_with_no_usage_is_an_estimate_and_has_no_missed_cache(waste, flags, spent, resent):
    run = recording(("read", "a", "word" * 10_000), ("read", "b", ""))

    report = json.loads(waste(run, "--json", *flags, "runs.jsonl")[1])

    assert (report["cost"], report["estimated"]) == (spent, True)
    assert [(line["tool"], line["cost"], line["estimated"]) for line in report["lines"]] == [("read", resent, True)]
    assert "Prompt cache missed: cannot be known" in waste(run, *flags, "runs.jsonl")[1]


def test_a_repeatable_tool_is_not_blamed_and_another_is(waste):
    run = recording(*[("status", "a", "running")] * 3, *[("list", "a", "one two three")] * 3)

    report = json.loads(waste(run, "--json", "runs.jsonl")[1])

    repeats, after = (line for line in report["lines"] if line["kind"] != "resent_results")
    assert (repeats["tool"], repeats["count"], after["count"]) == ("list", 2, 2)
    assert Decimal(repeats["cost"]) == Decimal(after["cost"]) == Decimal(repeats["tokens"] - 8) / 10**5


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("wait", "repeats"), [(0.1, [("shell", 3, "0.0144"), (None, 3, "0.0144")]), (60, [])])
def test_a_log_of_any_layout_has_its_true_cost_and_its_times_tell_a_loop_from_a_poll(waste, layout, wait, repeats):
    [text] = LAYOUTS[layout]([logs.looping("run", 5, wait=wait)])

    report = json.loads(waste(text, "--json", "runs.jsonl")[1])

    assert (report["cost"], report["estimated"], report["notes"]) == ("0.024", False, [])
    assert [(line["tool"], line["count"], line["cost"]) for line in report["lines"]] == repeats


def test_a_log_without_content_says_that_only_its_cache_can_be_judged(waste):
    text = logs.indented(logs.spans(logs.looping("run", 5), content=None))

    report = json.loads(waste(text, "--json", "runs.jsonl")[1])

    assert [kind["kind"] for kind in report["kinds"] if kind["known"]] == ["missed_cache"]
    assert "a log without content" in report["notes"][0]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("--since", "1h", "runs.jsonl"), "do not go with a file"),
        (("--assume-cache",), "goes with a file"),
        (("missing.jsonl",), "No such file"),
        (("runs.jsonl",), "`trace` is not as `runbrake export` writes it"),
    ],
)
def test_bad_input_is_named_and_gives_no_report(waste, flags, problem):
    status, out, errors = waste({"format": 1, "trace": [{"kind": "step", "at": 0, "ended": 0, "cost": "x"}]}, *flags)

    assert (status, out, problem in errors) == (2, "", True)
