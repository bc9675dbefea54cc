"""`loops.no_progress` reads a result by its structure first, and sees through what a harness puts around it."""

import json

import pytest

from runbrake.core.loops import sketches
from runbrake.core.types import Call
from tests.support.loops import ARTICLE, FAILING, NAMES, Agent, an_id, play

STATUS = "On branch main\nnothing to commit, working tree clean"
REMARK = (
    "bash: cannot set terminal process group (-1): Inappropriate ioctl for device\nbash: no job control in this shell"
)


def a_hex(n):
    return an_id(n).hex[:5] + "a"


# Each takes the number of the call, the exit status and the output.
SHELLS = {
    "header lines": lambda n, code, output: (
        f"Chunk ID: {a_hex(n)}\nWall time: 0.{n} seconds\nProcess exited with code {code}\nOutput:\n{output}"
    ),
    "footer lines": lambda n, code, output: (
        f"Output: {output or '(empty)'}\nError: (none)\nExit Code: {code}\nProcess Group PGID: {4800 + n}"
    ),
    "JSON": lambda n, code, output: json.dumps({"id": f"x{n}", "output": output, "exit_code": code, "error": None}),
    "JSON and a remark": lambda n, code, output: (
        json.dumps({"output": output, "exit_code": code, "error": None}) + "\n" + REMARK
    ),
    "nested JSON": lambda n, code, output: json.dumps(
        {"output": output, "metadata": {"exit_code": code, "duration_seconds": n / 7}}, ensure_ascii=False
    ),
    "a dict": lambda n, code, output: str({"stdout": output, "returncode": code, "pid": 90 + n}),
    "an object": lambda n, code, output: f"CompletedProcess(returncode={code}, stdout={output!r})",
    "tags": lambda n, code, output: f"<returncode>{code}</returncode>\n<output>\n{output}</output>",
    "a prefix": lambda n, code, output: f"(exit code {code}) {output}",
    "brackets": lambda n, code, output: f"{output}\n[cwd: /app]\n[finished with exit code {code}]\n[call {n}]",
    "a code beside stdout": lambda n, code, output: json.dumps({"stdout": output, "code": code, "ms": 3 * n}),
    "one line": lambda n, code, output: f"[run {an_id(n).hex[:7]}1 | {n}ms | exit={code}]\n{output}",
    "Markdown": lambda n, code, output: f"**Exit code:** `{code}`\n{output}\nThe shell keeps its state between calls.",
    "a wrapped shell": lambda n, code, output: json.dumps(
        {
            "content": [{"type": "text", "text": json.dumps({"rc": 0, "exitCode": code, "out": output})}],
            "isError": False,
        }
    ),
}
shells = pytest.mark.parametrize("shell", SHELLS.values(), ids=SHELLS)


def commands(shell, command, code, output, times=30):
    return play(("sh", {"command": command(n)}, shell(n, code, output(n))) for n in range(times))


@shells
@pytest.mark.parametrize("output", ["", REMARK, "cp: cannot preserve ownership: No such file or directory"])
def test_quiet_commands_that_exit_with_zero_all_run(shell, output):
    assert not commands(shell, lambda n: f"mkdir -p build/{NAMES[n]}", 0, lambda n: output).heard


@shells
@pytest.mark.parametrize("message", ["Zugriff verweigert", "没有权限", "nope"])
def test_an_exit_status_makes_an_error_in_any_language(shell, message):
    assert commands(shell, lambda n: f"deploy --zone {NAMES[n]}", 255, lambda n: message).first("refuse") == 7


@shells
def test_an_envelope_hides_no_loop(shell):
    assert commands(shell, lambda n: "git status", 0, lambda n: STATUS).first("refuse") == 7


@shells
@pytest.mark.parametrize("output", ["{}00 rows copied", ARTICLE + "\nRows copied: {}00"])
def test_a_count_inside_an_envelope_is_progress(shell, output):
    assert not commands(shell, lambda n: "copy", 0, output.format).heard


@pytest.mark.parametrize("shell", ["header lines", "tags", "JSON"])
@pytest.mark.parametrize("output", [lambda n: f"id: {n}", lambda n: f"commit: {a_hex(n)}", "[step {}/100]".format])
def test_an_id_that_a_command_prints_is_content(shell, output):
    assert not commands(SHELLS[shell], lambda n: "next", 0, output).heard


@shells
def test_searches_that_miss_in_silence_get_much_patience(shell):
    assert not commands(shell, lambda n: f"grep -r {NAMES[n]} src", 1, lambda n: "", times=12).heard


@shells
@pytest.mark.parametrize(("code", "output"), [(0, "make: exit status 2"), (2, "worker exited with code 0")])
def test_the_status_of_another_program_is_only_output(shell, code, output):
    assert sketches.of_result(Call("", "sh", "{}"), shell(1, code, output), False).error == bool(code)


@pytest.mark.parametrize(
    ("text", "is_an_error"),
    [
        ('{"status": "error", "message": "Kartennummer ungültig"}', True),
        ('{"ok": false, "why": "配额已用完"}', True),
        ("{'success': False}", True),
        ('{"code": 503, "msg": "más tarde"}', True),
        ('{"errcode": 40001}', True),
        ("HTTP/1.1 404 Introuvable", True),
        ("<status>failed</status>", True),
        ('{"status": 200, "success": false}', True),
        (r"""content=[Text(text='{\n  "isError": true\n}')] isError=False""", True),
        ('{"status": "ok", "detail": "cache unavailable, and the mirror timed out"}', False),
        ('{"job": {"status": "failed", "error": "disk"}, "ok": true}', False),
        ('{"job": {"status": "failed", "log": "' + ARTICLE * 20 + '"}, "ok": true}', False),
        ('[{"order": 1, "status": "failed"}, {"order": 2, "status": "failed"}]', False),
        ("success: true\nnote that one mirror refused", False),
        ("WARNING: cannot verify the mirror's certificate\nfetched 3 files", False),
        ("3 files\n<system-reminder>Say so if a command has failed.</system-reminder>", False),
        ('Error: invalid payload {"ok": true}', True),
        ('{"status": false, "msg": "nein"}', True),
        ('{"code": -1, "msg": "没有权限"}', True),
        ('{"errors": [{"message": "nein"}]}', True),
        ('{"id": "x7", "status": "failed", "message": "nein"}', True),
        ("Status code: 403\nnein", True),
        ('{"code": 0, "msg": "one mirror failed"}', False),
        ('{"error": null, "log": "one mirror failed"}', False),
        ("one mirror failed\n[status: success]", False),
        ('{"ok": true, "status": "failed"}', False),
        ('updated:\nreturn_code = 1\nstatus = "failed"', False),
        ("Clicked on Save\nConsole: Failed to load favicon.ico", False),
        ("Page: Shop\nConsole: 1 error, 0 warnings", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_status_field_wins_over_words(text, is_an_error):
    assert sketches.of_result(Call("", "api", "{}"), text, False).error == is_an_error


@pytest.mark.parametrize(
    "record",
    [
        lambda n: {"id": n, "status": "failed", "error": "out of memory"},
        lambda n: {"job": {"id": n, "status": "failed"}},
        lambda n: [{"number": 3 * n, "status": "denied"}],
        lambda n: {"room": n, "code": 400 + n},
    ],
)
def test_a_record_with_a_status_of_failure_is_data(record):
    assert not play(("get", {"id": n}, json.dumps(record(n))) for n in range(30)).heard


def test_an_error_flag_that_is_off_wins_over_words():
    quiet = [("sh", {"command": f"touch {name}"}, REMARK) for name in NAMES[:40]]
    assert not play(quiet, denies_error=True).heard
    assert "refuse" in play(quiet).heard


def test_a_tool_that_catches_its_own_exceptions_is_caught_in_the_end():
    calls = [("fetch", {"url": f"a/{name}"}, "Error: the backend is down") for name in NAMES[:40]]
    assert play(calls, denies_error=True).first("refuse") == 22
    assert play(calls[:1] * 40, denies_error=True, takes=300).first("refuse") == 22


@pytest.mark.parametrize(
    "around",
    [
        lambda n: f"Chunk ID: {a_hex(n)}\n{STATUS}",
        lambda n: f"{STATUS}\nProcess Group PGID: {48000 + 17 * n}",
        lambda n: f"Receipt: {a_hex(n)}\n{STATUS}",
        lambda n: f"[worker-id={n}]\n{STATUS}",
        lambda n: f"{STATUS}\n<run_id>{n}</run_id>",
        lambda n: f"{STATUS}\n[Step {n} of 50]",
        lambda n: f"{STATUS}\nYou have {50 - n} steps left.",
        lambda n: f"{STATUS}\nToken usage: {1200 * n}/200000",
        lambda n: f"请求编号：{a_hex(n)}\n{STATUS}",  # noqa: RUF001
        lambda n: f"Run #{n}\n{STATUS}",
        lambda n: f"[call {n} of 99] {STATUS}",
        lambda n: f"{STATUS}\n{1200 * n:,} / 200K tokens used ({n}%)\nCurrent cost\n${n / 30:.2f}\nMode\nact",
        lambda n: json.dumps({"id": n, "result": STATUS, "tookMs": n, "_meta": {"n": n}}),
        lambda n: "\n".join(f'button "{name}" [id={7 * n + at}]' for at, name in enumerate(NAMES[:5])),
        lambda n: "\n".join(f'- link "{name}" [ref=e{7 * n + at}]' for at, name in enumerate(NAMES[:5])),
        lambda n: "\n".join(f'uid={n}_{at} link "{name}"' for at, name in enumerate(NAMES[:5])),
        lambda n: "\n".join(f"[{7 * n + at}]<a>{name}</a>" for at, name in enumerate(NAMES[:5])),
    ],
)
def test_ids_counters_and_references_are_no_content(around):
    assert play(("look", {}, around(n)) for n in range(30)).first("refuse") == 7


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("next", lambda n: f"Order ID: {n}\nStatus: shipped"),
        ("next_ticket", lambda n: f"Ticket ID: {n}\n{ARTICLE}"),
        ("tail", lambda n: f"{ARTICLE}\nProcessing img{n:04}"),
        ("tail", lambda n: f"{ARTICLE}\nstep {n}/100"),
        ("next", lambda n: f'{{"ref": {n}}}'),
        ("next", lambda n: f"[{n}] a\n[{n + 1}] b\n[{n + 2}] c"),
        ("next", lambda n: json.dumps({"exit_code": 0, "result": {"order_id": n}})),
    ],
)
def test_an_id_that_is_the_answer_is_content(tool, result):
    assert not play((tool, {}, result(n)) for n in range(30)).heard


@pytest.mark.parametrize(
    "footer",
    [
        "Commands that cannot finish in time are reported as an error.",
        "Keep your list of tasks up to date, and call the submit tool once the whole of the work is finished.",
    ],
)
def test_a_footer_is_learnt_from_the_results_that_it_stands_beside(footer):
    reads = [("sh", {"command": f"cat notes/{n}"}, f"{NAMES[n]} went home\n\n{footer}") for n in range(3)]
    quiet = [("sh", {"command": f"touch {name}"}, f"\n\n{footer}") for name in NAMES[:30]]
    broken = [("sh", {"command": f"pip install a=={n}"}, f"ERROR: no index\n\n{footer}") for n in range(12)]

    assert not play([*reads, *quiet]).heard
    assert "refuse" in play([*reads, *quiet, *broken]).heard


@pytest.mark.parametrize(
    "error",
    [
        lambda n: f"Error: the request is not valid, since the required field {NAMES[n + 50]} is missing from its body",
        lambda n: f"FAILED: {40 - n} of the tests in the suite",
        lambda n: f"{40 - n} failed, {n} passed",
        lambda n: f"Error: row {n + 1} has no date",
        lambda n: f"main.c:{3 * n}: error: expected a semicolon",
        lambda n: f"Error: an accuracy of 0.{50 + n} is too low",
        lambda n: f"Error: f{n} is missing",
        lambda n: f"错误：缺少字段{NAMES[n + 50]}",  # noqa: RUF001
    ],
)
@pytest.mark.parametrize("failed", [True, False])
def test_an_error_that_changes_as_the_model_corrects_itself_is_progress(error, failed):
    assert not play((("submit", {"fields": NAMES[:n]}, error(n)) for n in range(30)), failed=failed).heard


@pytest.mark.parametrize("flags", [12, 40])
def test_an_error_that_moves_on_through_the_call_is_progress(flags):
    calls = (("run", {"flags": NAMES[n:flags]}, f"error: unknown flag {NAMES[n]}") for n in range(flags))
    assert not play(calls).heard


def test_a_routine_call_between_changing_errors_is_no_stall():
    agent = Agent()
    for name, missing in zip(NAMES[:20], NAMES[60:], strict=False):
        agent.call("sh", {"command": "make clean"}, "cleaned")
        agent.call("sh", {"command": f"./configure --with-{name}"}, f"error: {missing} is needed")
    assert not agent.heard


def test_an_error_that_comes_back_between_new_ones_is_no_stall():
    errors = (NAMES[n + 60] if n % 3 == 0 else "syntax" for n in range(40))
    agent = play(("run", {"code": f"print({NAMES[n]})"}, f"error: {error}") for n, error in enumerate(errors))
    assert agent.heard <= {"notice"}


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda n: f"deploy {NAMES[n]}", lambda n: f"Error: incident {4000 + n}"),
        (lambda n: "deploy", lambda n: f"Error: incident {4000 + n}"),
        (lambda n: "deploy", lambda n: f"Error: cannot open the file that was staged as tmp{NAMES[n]}"),
        (lambda n: f"cat {NAMES[n]}", lambda n: f"error：无法读取{NAMES[n]}。"),  # noqa: RUF001
    ],
)
def test_an_error_that_changes_by_itself_is_caught_in_the_end(call, error):
    assert "refuse" in play(("sh", {"command": call(n)}, error(n)) for n in range(25)).heard


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("sh", {"command": "sleep 20; grep ERROR build.log"}, "(exit code 0) ERROR: an old one"),
        ("sh", {"command": "python -c 'time.sleep(60)'; ps"}, "make"),
        ("output", {"shell": "a", "block": True}, "(Command still running)"),
        ("output", {"shell": "a", "timeout": 30}, "Timed out, and the command is still running"),
        ("stdin", {"session": 1, "yield_time_ms": 30000}, "Process running"),
        ("terminal", {"keystrokes": "", "duration": 30}, "$ make"),
        ("sh", {"command": ""}, "[There is no new output after 30 seconds.]\n[exit code -1]"),
        ("wait_for_job", {"id": 1}, "pending"),
        ("jobWait", {"id": 1}, "Error: timed out"),
        ("process", {"action": "wait", "timeout": 60}, '{"status": "timeout"}'),
        ("job_result", {"id": 1, "timeout_seconds": 60}, "Noch nicht fertig"),
        ("job", {"id": 1}, '{"state": "building", "waited_seconds": 30}'),
        ("stdin", {"session": 1}, "Wall time: 5.002 seconds\nProcess running"),
        ("dispatch", {"command": ["sleep", "30"]}, ""),
        ("sh", {"command": "wait 4242"}, ""),
        ("", '{"commands": [{"keystrokes": "", "duration": 60}]}', "$ make"),
    ],
)
def test_a_tool_that_waits_is_a_poll_though_no_time_is_seen_to_pass(tool, arguments, result):
    assert not play([(tool, arguments, result)] * 40).heard


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("output", {"shell": "a", "block": False}),
        ("stdin", {"session": 1, "yield_time_ms": 100}),
        ("write_file", {"path": "a.py", "text": "time.sleep(60)"}),
        ("book_room", {"room": "a", "duration": 30}),
        ("join_waitlist", {}),
        ("sh", {"command": "git status", "timeout": 120}),
    ],
)
def test_a_tool_that_does_not_wait_is_none(tool, arguments):
    assert play([(tool, arguments, "ok")] * 10).first("refuse") == 7


@pytest.mark.parametrize("allowed", ["yield_time_ms", "block_until_ms", "timeout"])
def test_a_command_that_has_ended_did_not_wait_for_the_time_that_it_was_allowed(allowed):
    call = ("sh", {"command": "service status", allowed: 10_000}, "Exit code: 0\nstatus: running")
    assert play([call] * 10).first("refuse") == 7


def test_an_error_after_a_long_sleep_gets_more_patience_than_one_from_a_tool_that_may_not_have_waited():
    assert play([("sh", {"command": "sleep 30; curl app"}, "connection refused")] * 30).first("refuse") == 22
    assert play([("wait_for_job", {"id": 1}, "Error: unknown job")] * 30).first("refuse") == 12


@pytest.mark.parametrize(("tool", "arguments"), [("press_key", {"key": "Tab"}), ("computer", {"action": "scroll"})])
def test_a_gesture_that_is_only_acknowledged_gets_much_patience(tool, arguments):
    assert play([(tool, arguments, "ok")] * 30).first("refuse") == 22
    assert play([(tool, arguments, ARTICLE)] * 30).first("refuse") == 7

    agent = Agent()
    agent.together([(tool, arguments, "ok")] * 30)
    assert agent.first("refuse") == 22


def planning(plan):
    agent = Agent()
    for n in range(15):
        agent.call("test", {}, FAILING)
        agent.call("update_plan", plan(n), "Plan updated")
    return agent


@pytest.mark.parametrize(
    "step", ["Fix the test", "Fix the test (try {})", "Fix the test, go #{}", "{}th go at the test"]
)
def test_a_plan_that_only_counts_its_tries_hides_no_loop(step):
    agent = planning(lambda n: {"plan": [{"step": step.format(n), "status": "in_progress"}]})
    assert agent.first("refuse") <= 9
    assert "stop" in agent.heard


@pytest.mark.parametrize(
    "plan",
    [
        lambda n: {"plan": f"Fix {NAMES[n]}"},
        lambda n: {"plan": [{"step": name, "done": at < n} for at, name in enumerate(NAMES[:16])]},
        lambda n: {"item": n, "status": "done"},
    ],
)
def test_a_plan_that_moves_on_is_left_alone(plan):
    assert planning(plan).heard <= {"notice"}


def test_notes_that_differ_only_in_a_number_are_no_loop_by_themselves():
    assert not play(("add_todo", {"text": f"Review chapter {n}"}, "ok") for n in range(40)).heard
