"""A file is read in any layout, and one of another shape, or with bad values, is refused by name."""

import gzip
import json
import random
from pathlib import Path

import pytest

from runbrake.offline.files import zstd
from tests.offline.test_logs import runs_in, saved
from tests.offline.test_replay import HEALTHY, STUCK
from tests.support import logs
from tests.support.logs import START, healthy, indented, lines

pytestmark = pytest.mark.usefixtures("scratch")
RUNS = [json.loads(HEALTHY), json.loads(STUCK)]


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RUNS).encode(),
        json.dumps(RUNS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        f"[{HEALTHY},\n{STUCK}]".encode(),
        gzip.compress(indented(RUNS).encode()),
        zstd.compress(lines(RUNS).encode()),
        lines(RUNS).replace('"assistant"', '"Assistant"').replace('"tool"', '"TOOL"').encode(),
    ],
    ids=["array", "indented array", "a line an item", "indented runs", "zstd", "letter case"],
)
def test_runs_read_the_same_in_every_layout(replay, data):
    Path("other").write_bytes(data)

    assert replay("other") == replay(*saved(lines(RUNS)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "log-0.json: this file is empty"),
        ("[]\n", "log-0.json: this file is empty"),
        ("id,steps\n1,2\n", "log-0.json:1: this file is in no known format (not JSON"),
        (lines([{"input": "a", "output": "b"}] * 3), "no known format (it has the keys `input`, `output`)"),
        (lines([{"messages": RUNS[0]["messages"], "response": {"choices": []}}]), "the keys `messages`, `response`"),
        (lines([{"type": "assistant", "session_id": "s", "message": {"content": []}}]), "no known format"),
        (lines([{"messages": [{"role": "assistant", "parts": []}]}]), "has `parts` in place of `content`"),
        (json.dumps({"schema_version": "ATIF-v2.0", "steps": []}), "reads ATIF-v1, and not 'ATIF-v2.0'"),
        (lines([logs.span("t", "s", None, START, START, {})]), "no span is a model call"),
        (lines(logs.codex(healthy("a"))[:3]), "found no run with a model call in log-0.json"),
        (indented(RUNS)[:300], "ends in the middle of a document"),
        ('{\n "id": 1,\n "messages" []\n}', "log-0.json:3: cannot read the rest of this file: not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_used_is_refused_by_name(command, text, cause):
    status, printed, complaint = command("replay", "--json", *saved(text))

    assert (status, printed) == (2, "")
    assert cause in complaint


ASKED = [{"role": "user", "content": "Hello."}]
ANSWER = {"role": "assistant", "content": "Hi."}


@pytest.mark.parametrize(
    "document",
    [
        {"sessionId": "s", "messages": [{"type": "user", "content": "Hello."}]},
        {"messages": [*ASKED, {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ls"}]}]},
        {"messages": ASKED, "output": ANSWER},
        {"messages": ASKED, "response": "Hi."},
        {"messages": ASKED, "result": {"choices": [{"message": ANSWER}]}},
    ],
)
def test_messages_of_another_kind_are_refused_once_even_beside_a_good_file(command, document):
    good = {"messages": [*ASKED, ANSWER], "output": ANSWER, "response": "Hi."}

    status, printed, complaint = command("replay", "--json", *saved(lines([document] * 3), lines([good])))

    assert (status, json.loads(printed)["steps"], complaint.count("\n")) == (2, 1, 1)
    assert complaint.startswith("log-0.json:1: this file is in no known format")


@pytest.mark.parametrize(
    "own",
    [
        {"choices": ["A", "B"]},
        {"call_type": "support"},
        {"response": {"content": "Hi."}},
        {"trace_id": "t", "span_id": "s", "attributes": {}},
    ],
)
def test_a_run_may_have_keys_of_its_own_that_a_log_has_too(own):
    [steps] = runs_in(lines([{"messages": [*ASKED, ANSWER]} | own]))

    assert [step.said.text for step in steps] == ["Hi."]


def test_a_log_of_bare_requests_gets_a_warning(command):
    request = {"model": "test-model", "stream": True, "messages": json.loads(HEALTHY)["messages"][:-1]}
    assert "looks like one request" in str(command("replay", *saved(json.dumps(request))))
    assert "looks like one request" not in str(command("replay", *saved(HEALTHY)))


def test_what_a_program_printed_between_its_spans_spoils_nothing(command):
    first, *others = logs.spans(healthy("a"))

    status, printed, complaint = command(
        "replay", "--json", *saved(f"Starting.\n{indented([first])}Hi.\n{indented(others)}")
    )

    assert (status, json.loads(printed)["steps"], complaint.count("not JSON")) == (0, 4, 2)


def spoilt(value, rng):
    if rng.random() < 0.02:
        return rng.choice([None, "", "\ud800", -1, 1e308, 10**40, True, [], [None], [{}], {}, {"type": []}])
    if isinstance(value, dict):
        return {key: spoilt(part, rng) for key, part in value.items() if rng.random() > 0.01}
    if isinstance(value, list):
        return [spoilt(part, rng) for part in value]
    return value


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_no_value_of_the_wrong_type_crashes_a_reader(command, seed):
    rng = random.Random(seed)
    texts = []
    for number in range(10):
        run = healthy(f"run{number}")
        printed = logs.spans(run, content=list)
        whole = (logs.claude_code(run), logs.codex(run), [logs.atif(run)], logs.litellm(run), printed)
        texts += [lines(spoilt(each, rng) for each in log) for log in (*whole, map(logs.otlp, printed))]

    status, printed, _ = command("replay", "--json", *saved(*texts))

    assert status in (0, 2)
    assert len(printed.splitlines()) > 30
