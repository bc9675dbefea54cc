"""`loops.no_progress` tells a stuck agent from a working one."""

from itertools import cycle, islice

import msgspec
import pytest

from runbrake.core.loops import sketches
from runbrake.core.loops.window import WINDOW
from runbrake.core.types import Call
from tests.support.loops import ARTICLE, FAILING, NAMES, Agent, an_id, play

WORKING = {
    "stepping": lambda n: ("next", {}, f"{NAMES[n]} went home"),
    "stepping by number": lambda n: ("next", {}, f"line {n}"),
    "stepping through rows": lambda n: ("next", {}, f"row {n}: {1000 + 7 * n}"),
    "stepping through ids": lambda n: ("next", {}, f'{{"id": {n}}}'),
    "stepping a simulation": lambda n: ("tick", {}, f"time: {n}"),
    "paging": lambda n: ("list", {"page": n}, f"items {10 * n} to {10 * n + 9}"),
    "paging by cursor": lambda n: ("list", {"cursor": str(an_id(n))}, f'["{NAMES[n]}"] next: {an_id(n + 1)}'),
    "paging through a log": lambda n: ("log", {"page": n}, f"ERROR worker {n} dropped a packet\n" * 50),
    "a batch that says ok": lambda n: ("mark", {"id": n}, "ok"),
    "a batch that says nothing": lambda n: ("sh", {"command": f"touch {NAMES[n]}"}, ""),
    "a batch that creates": lambda n: ("add", {"name": NAMES[n]}, f'{{"status":"created","id":{n}}}'),
    "a batch that creates uuids": lambda n: ("add", {"n": n}, f'{{"status":"created","id":"{an_id(n)}"}}'),
    "a batch with no errors": lambda n: ("add", {"n": n}, '{"ok":true,"error":null,"errors":[]}'),
    "a batch with a wordy receipt": lambda n: ("mail", {"to": n}, f"Your message was sent. {ARTICLE}"),
    "prices": lambda n: ("price", {"sku": n}, f"{n * 1.5:.2f}"),
    "a calculator": lambda n: ("calc", {"expression": f"{n} * 3"}, str(n * 3)),
    "rising progress": lambda n: ("status", {"id": 1}, f"running, {n}%"),
    "rising progress with a tally": lambda n: ("status", {"id": 1}, f"{n} rows loaded, 2 failed"),
    "every other item missing": lambda n: ("get", {"id": n}, "Error: not found" if n % 2 else f"item {n}"),
    "most items missing": lambda n: ("get", {"id": n}, "Error 404: not found" if n % 10 else f"item {n}"),
    "most names missing": lambda n: ("get", {"name": NAMES[n]}, f"{NAMES[n]} not found" if n % 10 else f"age {n}"),
    "a chat": lambda n: ("", "Noted.", f"Remember that {NAMES[n]} is coming."),
    "a user who only says to go on": lambda n: ("", f"That was chapter {n}.", "continue"),
    "calls that are never answered": lambda n: ("status", {}, None),
}


@pytest.mark.parametrize("model_seen", [True, False])
@pytest.mark.parametrize("work", WORKING)
def test_work_is_left_alone(work, model_seen):
    assert not play(map(WORKING[work], range(100)), model_seen=model_seen).heard


STUCK = {
    "one call": lambda n: ("status", {"id": 1}, "running"),
    "a timestamp": lambda n: ("status", {}, f"running at 2026-03-01T10:{n:02}:07.{n}Z"),
    "a unix time": lambda n: ("status", {}, f'{{"state":"running","now":{1_770_000_000 + n}}}'),
    "a uuid": lambda n: ("status", {}, f"running ({an_id(n)})"),
    "a request id": lambda n: ("status", {}, f'{{"state":"running","request_id":"r{n}"}}'),
    "an elapsed time": lambda n: ("status", {}, f"running, answered in {n * 37} ms"),
    "a time deep in a long text": lambda n: ("status", {}, f"{ARTICLE * 20} 10:11:{n:02} {ARTICLE * 20}"),
    "a shell's line counter": lambda n: ("sh", {"command": "x"}, f"sh: line {n * 15}: x: command not found"),
    "a prompt's counter": lambda n: ("python", {"code": "x"}, f"Out[{n}]: 3\nIn [{n + 1}]: "),
    "other spacing": lambda n: ("weather", {"city": "Paris" + " " * n}, "sunny"),
    "near-identical calls": lambda n: ("search", {"q": f"capital city of France {NAMES[n]}"}, ARTICLE),
    "one error": lambda n: ("sh", {"command": f"pip install left=={n}"}, "ERROR: could not reach the index"),
    "an error that echoes": lambda n: ("sh", {"command": f"run --{NAMES[n]}"}, f"error: no flag --{NAMES[n]}"),
    "an error with noise": lambda n: (
        "sh",
        {"command": f"deploy --zone {n}"},
        f"10:11:{n:02} permission denied (attempt {n}, ref {an_id(n).hex[:7]}9)",
    ),
    "an empty list": lambda n: ("search", {"q": f"red shoes by {NAMES[n]}"}, "[]"),
    "an empty envelope": lambda n: ("find", {"q": f"a {NAMES[n]}"}, f'{{"q":"a {NAMES[n]}","hits":[],"total":0}}'),
    "no results": lambda n: ("search", {"q": f"red shoes {NAMES[n]}"}, f"No results for red shoes {NAMES[n]}"),
    "one edit": lambda n: (
        "edit",
        {"text": "3:3\nimport collections\nend"},
        f"[{n} lines]\n" + "import collections\n" * (n + 1),
    ),
}
ERRORS_REFUSED_AT = {"a shell's line counter": 5}


@pytest.mark.parametrize("model_seen", [True, False])
@pytest.mark.parametrize("loop", STUCK)
def test_a_loop_climbs_from_notice_to_refusal_to_stop(loop, model_seen):
    refused = ERRORS_REFUSED_AT.get(loop, 7)
    notices = 1 if loop in ERRORS_REFUSED_AT else 2
    agent = play(map(STUCK[loop], range(refused + 3)), model_seen=model_seen)
    assert agent.actions == [None] * (refused - notices - 1) + ["notice"] * notices + ["refuse"] * 3 + ["stop"]


@pytest.mark.parametrize(("preset", "refused", "stopped"), [("lenient", 12, 16), ("balanced", 7, 10), ("strict", 5, 7)])
def test_presets_differ_in_patience(preset, refused, stopped):
    agent = play(map(STUCK["one call"], range(20)), preset=preset)
    assert (agent.first("refuse"), agent.first("stop")) == (refused, stopped)


def test_a_verdict_gives_its_evidence():
    assert play(map(STUCK["one error"], range(7))).reasons[-1] == (
        "5 steps with sh (steps 2 to 6) met an error already seen from step 1 on, with no progress between (limit 5)"
    )


def test_a_cycle_is_noticed_by_its_third_lap():
    agent = play(islice(cycle([("a", {}, "left"), ("b", {}, "right")]), 12))
    assert (agent.first("notice"), agent.first("refuse"), agent.first("stop")) == (6, 8, 11)


@pytest.mark.parametrize("period", [3, 5, 8])
def test_a_longer_cycle_is_noticed_in_its_third_lap_and_refused_by_its_fourth(period):
    agent = play(("read", {"path": NAMES[n % period]}, f"text {n % period}") for n in range(4 * period))
    assert 2 * period < agent.first("notice") <= 3 * period
    assert agent.first("notice") < agent.first("refuse") <= 4 * period


def test_unrelated_queries_that_find_nothing_are_refused_but_never_twice_running():
    agent = play(("search", {"q": f"{name} {name}s"}, "No results") for name in NAMES[:13])
    assert agent.actions[6:] == ["refuse", None] * 3 + ["stop"]


def test_a_typed_failure_needs_no_failure_words():
    assert play((("pay", {"card": n}, "nope") for n in range(7)), failed=True).actions[-1] == "refuse"


@pytest.mark.parametrize("loop", ["one call", "one error", "no results"])
def test_something_different_goes_on_after_a_refusal(loop):
    agent = play(map(STUCK[loop], range(8)))
    assert agent.actions[-1] == "refuse"
    tool, arguments, result = STUCK[loop](0)
    assert agent.call(tool, {"other": "read the manual"}, "chapter one") is None
    assert agent.call(tool, arguments, result) in (None, "notice")


def test_a_new_error_after_a_refusal_may_be_worked_on():
    agent = play(map(STUCK["one error"], range(7)))
    assert agent.call("sh", {"command": "make the wheel here"}, "fatal: no compiler") is None
    assert agent.call("sh", {"command": "make the wheel here quietly"}, "built") is None


@pytest.mark.parametrize("polls", [4, 5])
def test_a_short_poll_finishes_even_if_no_time_passes(polls):
    assert play(("status", {"id": 1}, state) for state in ["running"] * polls + ["done"]).heard <= {"notice"}


@pytest.mark.parametrize("answer", ["running", "[]", '{"state":"running","error":null,"failed":0}'])
def test_a_paced_poll_is_left_alone(answer):
    assert not play([("status", {"id": 1}, answer)] * 100, takes=30).heard


def test_a_paced_poll_may_move_its_cursor():
    assert not play((("events", {"since": n}, "[]") for n in range(100)), takes=30).heard


def test_sleeping_between_polls_is_left_alone():
    agent = Agent()
    for _ in range(100):
        agent.call("status", {"id": 1}, "running")
        agent.call("sleep", {"seconds": 10}, "", takes=10)
    assert not agent.heard


def test_a_quick_poll_gets_more_patience():
    assert play([("status", {}, "running")] * 30, takes=2).first("refuse") == 22


def test_a_slow_model_is_not_polling():
    assert play([("status", {}, "running")] * 10, latency=60).first("refuse") == 7


def test_long_pauses_are_polling_where_no_model_is_seen():
    assert not play([("status", {}, "running")] * 100, latency=60, model_seen=False).heard
    assert play([("status", {}, "running")] * 10, latency=4, model_seen=False).first("refuse") == 7


def test_a_dead_api_is_caught_however_slowly_it_fails():
    agent = play([("fetch", {"url": "a"}, "Error: timed out")] * 20, takes=300)
    assert (agent.first("refuse"), agent.first("stop")) == (12, 15)


def test_a_batch_may_begin_with_misses():
    assert play(("get", {"id": n}, "not found" if n % 10 else f"item {n}") for n in range(1, 100)).heard == {"notice"}
    assert play(("get", {"id": n}, "not found") for n in range(20)).first("refuse") == 12


def test_a_batch_that_has_only_misses_left_is_caught_in_the_end():
    assert play(("list", {"page": n}, "[]" if n > 2 else f"item {n}") for n in range(40)).first("refuse") == 25


def test_edit_then_test_gets_one_notice():
    agent = Agent()
    for n in range(30):
        agent.call("edit", {"path": "cart.py", "text": f"total = {n}"}, "ok")
        agent.call("build", {}, "built")
        agent.call("test", {}, FAILING)
    assert [action for action in agent.actions if action] == ["notice"]


@pytest.mark.parametrize("shown", ["cart.py was updated:\n{}\nraise KeyError(item)", "[cart.py]\n{}"])
def test_an_edit_that_shows_failure_words_has_not_failed(shown):
    agent = Agent()
    for name in NAMES[:30]:
        text = f"raise ValueError({name})"
        agent.call("edit", {"path": "cart.py", "text": text}, shown.format(text))
        agent.call("test", {}, FAILING)
    assert agent.heard == {"notice"}


def test_one_text_sent_again_and_again_gets_a_notice_whatever_comes_back():
    arguments = {"path": "notes.txt", "text": "call the plumber about the tap"}
    assert play(("append", arguments, f"{n} lines") for n in range(28)).heard == {"notice"}


@pytest.mark.parametrize("result", ["ok", "Error: not found"])
def test_a_parallel_batch_is_one_step(result):
    agent = Agent()
    agent.together([("get", {"id": n}, result) for n in range(200)])
    agent.together([("get", {"id": n}, result) for n in range(200, 210)])
    assert not agent.heard


def test_a_repeated_batch_is_refused_whole_and_counts_as_one_refusal():
    agent = Agent()
    for _ in range(7):
        agent.together([("get", {"id": n}, f"item {n}") for n in range(8)])
    assert agent.actions[-8:] == ["refuse"] * 8


def test_a_repeated_reply_is_stopped_and_never_refused():
    agent = play([("", "I will now begin.", "Please go on.")] * 10)
    assert agent.heard == {"notice", "stop"}
    assert agent.first("stop") == 10


def test_a_lost_call_and_an_unknown_result_leave_no_trace():
    window = play(map(STUCK["one call"], range(3))).window
    assert window.asked("lost", "a", sketches.CallSketch(), 4, 0, False).without("lost").entries == window.entries
    assert window.answered("unknown", sketches.ResultSketch(), 0) == window


def test_the_window_is_bounded():
    assert len(play(("mark", {"id": n}, "ok") for n in range(2 * WINDOW)).window.earlier) == WINDOW


MORE_PIECES = ["<note>", "exit ", "status:ok ", "if ", "=1", "id: 1\n", "{", "sleep ", "中1", "/"]


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    "piece", ["\ud83d", "1", "1.", "a", "no ", '"', "\\n", "error ", "time ", "[", "0:", *MORE_PIECES]
)
def test_any_text_makes_a_small_sketch_that_can_be_stored(piece):
    text = piece * 1_000_000
    call = Call("", "tool", text)
    for sketch in sketches.of_call(call), sketches.of_result(call, text, True), sketches.of_result(call, text, False):
        stored = msgspec.json.encode(sketch)
        assert len(stored) < 320
        assert msgspec.json.decode(stored, type=type(sketch)) == sketch


def an_edit(n):
    return "edit", {"path": "src/cart.py", "text": f"total = {NAMES[n]}"}, "The file src/cart.py has been updated."


def a_read(n):
    return "read", {"path": f"/app/src/{NAMES[n]}.py"}, f"def {NAMES[n]}():\n    return {n}"


def a_todo_list(n):
    todos = [{"task": f"fix the {name} module", "state": "done" if at < n else "open"} for at, name in enumerate(NAMES)]
    return "todo", {"todos": todos}, "The list is now as you gave it. Keep using it to track your work, and carry on."


def a_miss(n):
    return "grep", {"pattern": f"def {NAMES[n]}|class {NAMES[n]}s", "path": "src"}, "No matches found"


CHECKS = [
    ("sh", {"command": "uv run ruff format"}, "12 files left unchanged"),
    ("sh", {"command": "uv run ruff check"}, "All checks passed!"),
    ("sh", {"command": "uv run mypy"}, "Success: no issues found in 12 source files"),
    ("sh", {"command": "uv run pytest tests/unit"}, "40 passed in 0.31s"),
    ("sh", {"command": "uv run pytest tests/api"}, "9 passed in 0.52s"),
    ("sh", {"command": "git status --short"}, " M src/cart.py"),
    ("sh", {"command": "git diff --name-only"}, "src/cart.py"),
]
CODING = {
    "one passing test between edits": lambda n: [an_edit(n), CHECKS[3]],
    "a round of checks between edits": lambda n: [an_edit(n), *CHECKS],
    "one file read again between edits": lambda n: [a_read(0), an_edit(n)],
    "many files read again after a summary": lambda n: [*map(a_read, range(12)), an_edit(n)],
    "a todo list between edits": lambda n: [a_todo_list(2 * n), an_edit(n), CHECKS[3], a_todo_list(2 * n + 1)],
    "searches that miss between reads": lambda n: [*(a_miss(3 * n + each) for each in range(3)), a_read(n)],
    "a user who says continue": lambda n: [an_edit(n), CHECKS[3], ("", "Done. Shall I go on?", "continue")],
}


@pytest.mark.parametrize("model_seen", [True, False])
@pytest.mark.parametrize("work", CODING)
def test_long_coding_work_is_left_alone(work, model_seen):
    assert not play((call for n in range(40) for call in CODING[work](n)), model_seen=model_seen).heard


def test_a_round_of_failing_checks_between_edits_is_never_refused():
    failing = [(tool, arguments, "error: cannot import cart") for tool, arguments, _ in CHECKS[2:5]]
    assert play(call for n in range(40) for call in (an_edit(n), *failing)).heard == {"notice"}


def test_a_round_of_checks_with_no_edit_between_is_refused_in_its_third_lap():
    assert play(CHECKS * 3).first("refuse") in range(2 * len(CHECKS) + 1, 3 * len(CHECKS) + 1)


def test_a_check_may_be_made_twice_in_a_round():
    assert not play(call for n in range(20) for call in (an_edit(n), *CHECKS[:3], CHECKS[0])).heard


def test_an_agent_that_has_done_well_gets_longer_to_find_its_way_out():
    agent = play([*map(a_read, range(5)), *map(STUCK["one error"], range(9))])
    assert agent.actions[5:] == [None] * 4 + ["notice", None, None, "notice", "refuse"]


def test_an_agent_that_has_floundered_gets_less_long():
    setbacks = [("sh", {"command": f"make {name}"}, f"error: {NAMES[-n]} is gone") for n, name in enumerate(NAMES[1:7])]
    assert play([*setbacks, *map(STUCK["one error"], range(9))]).first("refuse") == len(setbacks) + 5


def test_one_edit_again_and_again_is_refused_however_well_the_agent_has_done():
    assert play([*map(a_read, range(5)), *map(STUCK["one edit"], range(9))]).first("refuse") == 5 + 7


@pytest.mark.parametrize(("preset", "noticed", "refused"), [("lenient", 5, 8), ("balanced", 4, 5), ("strict", 3, 4)])
def test_one_call_with_one_error_is_refused_soonest(preset, noticed, refused):
    agent = play([("sh", {"command": "make"}, "make: command not found")] * 10, preset=preset)
    assert (agent.first("notice"), agent.first("refuse")) == (noticed, refused)
