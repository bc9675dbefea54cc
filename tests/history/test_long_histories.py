"""However long or wide a history is, no edit is forgotten, and its old part is not worked on again."""

import json
from collections import Counter

import pytest

from runbrake.core import events as ev
from runbrake.core.faults import Cause
from runbrake.core.types import Call, Outcome, digest
from runbrake.formats.chat.format import CHAT
from runbrake.history import conversation, digests, room, scratchpad
from runbrake.history.conversation import Conversation, Unpaired
from tests.support.engine import Trajectory
from tests.support.long_runs import LongRun, calls, every_format
from tests.support.provider import Turn, asks, call

POLICY = "{limits: {refusals: 100000}, tools: {read: {max_result_bytes: 200}, banned: {calls: 0}}}"
LONG = "word " * 80
MARK = "bytes were cut here"


@pytest.fixture
def work(monkeypatch):
    """Counts the messages parsed, the results cleaned, the roles looked at, and the digests of scratchpads."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(Conversation, "_parse")
    count(Conversation, "is_turn")
    count(conversation, "cleaned")
    count(scratchpad, "digest")
    return counts


@pytest.mark.slow
async def test_a_signed_history_of_more_than_4096_cleaned_results_keeps_them_all(start, provider):
    provider.play(asks(call("read"), thinking="More."), asks(call("read"), thinking="More."), Turn("Done."))
    agent = (await start(POLICY)).agent("anthropic", tools={"read": lambda: LONG})
    for number in range(4096):
        asked = {"type": "tool_use", "id": f"toolu_{number}", "name": "read", "input": {}}
        result = {"type": "tool_result", "tool_use_id": asked["id"], "content": LONG}
        agent.messages += [{"role": "assistant", "content": [asked]}, {"role": "user", "content": [result]}]

    await agent.run()

    assert sum(MARK in result for result in provider.asked[-1].results) == 4098
    provider.assert_history_only_grew()


def test_an_agents_edits_outlast_any_number_of_other_conversations():
    main = LongRun("anthropic", f"{POLICY[:-1]}, announce: true}}")
    main.step(calls("banned"), calls("read", "banned"), result=LONG)
    main.step(calls("read"))

    def edit_others(transaction):
        for other in map(str, range(4200)):
            transaction.add(ev.HistoryEdited(ev.Anchor(other, "", 0), 1, turn="{}"))
            transaction.add(ev.Amended(other, 2, {0: ev.Cleaning(200)}))
            transaction.add(ev.Announced(other, "Budgets."))

    main.trajectory.decide(edit_others)

    assert main.step(calls("read"))
    assert (main.sent.count(b"budget_exceeded"), main.sent.count(MARK.encode())) == (2, 1)


def test_the_first_chain_and_insertion_outlast_any_number_of_others():
    run = Trajectory()

    def edit(transaction):
        for key in map(str, range(4200)):
            transaction.add(ev.Chained(key, "upstream", "[]"))
            transaction.add(ev.Inserted(1, key, "", "text"))

    run.decide(edit)

    assert ("0" in run.state.history.chains, ("0", "") in run.state.history.insertions) == (True, True)


@pytest.mark.parametrize(("tools", "result"), [(["read"], LONG), (["read", "banned"], "ok")], ids=["cleaned", "hidden"])
def test_past_the_bound_the_run_ends_and_says_why(monkeypatch, tools, result):
    monkeypatch.setattr(room, "MAX_EDITS", 3)
    run = LongRun("chat", POLICY)
    assert all(run.step(calls(*tools), result=result) for _ in range(4))

    stop = run.ask(calls("read"))

    assert (stop.outcome, stop.limit, stop.used) == (Outcome.STEP_LIMIT, 3, 4)
    assert "more than the 3 edits that runbrake keeps" in stop.reason


def test_a_request_with_far_too_many_edits_is_refused_and_stores_none(monkeypatch):
    monkeypatch.setattr(room, "MAX_EDITS", 3)
    monkeypatch.setattr(room, "MAX_EDITS_ONCE_STOPPED", 6)
    run = LongRun("chat", POLICY)
    run.imagine(calls(*["read"] * 7), LONG)

    assert (run.ask().cause, run.trajectory.events) == (Cause.UNENFORCEABLE, [])


@pytest.mark.slow
async def test_a_chained_request_has_every_result_of_a_wide_turn_cleaned(start, provider):
    provider.play(asks(*[call("read", page=page) for page in range(300)]), Turn("Done."))

    await (await start(POLICY)).agent("responses-chained", tools={"read": lambda page: LONG}).run()

    assert sum(MARK in result for result in provider.asked[-1].results) == 300


@every_format
def test_a_step_parses_and_cleans_only_what_is_new(name, work):
    run = LongRun(name, POLICY)
    for _ in range(40):
        run.imagine(calls("read"), LONG)
    for number in range(8):
        run.step(calls("banned"), calls("read", "banned"), result=f"{number} {LONG}")
    work.clear()

    assert run.step(calls("read"))

    assert (work["_parse"] <= 8, work["cleaned"] <= 2, run.sent.count(MARK.encode())) == (True, True, 48)


@every_format
def test_ten_times_the_results_take_ten_times_the_work(name, work):
    def work_on(results):
        run = LongRun(name, POLICY)
        run.imagine(calls(*["read"] * results), LONG)
        run.messages[2:] = reversed(run.messages[2:])
        work.clear()
        run.step(calls("read"))
        assert run.sent.count(MARK.encode()) == results
        return work.total()

    assert work_on(100) <= 10 * work_on(10)


def test_a_new_result_is_cleaned_once(work):
    run = LongRun("chat", POLICY)
    run.step(calls("read"), result=LONG)

    run.step(calls("read"))

    assert work["cleaned"] == 1


def test_the_edits_of_dropped_turns_cost_a_step_nothing(work):
    run = LongRun("chat", POLICY)
    by_step = []
    for number in range(30):
        del run.messages[1:-2]
        work.clear()
        run.step(calls("read", "banned"), result=f"{number} {LONG}")
        by_step.append(work.total())

    assert (by_step[-1], run.sent.count(b"budget_exceeded"), run.sent.count(MARK.encode())) == (by_step[10], 1, 1)


def test_a_scratchpad_is_hashed_only_for_its_new_insertions(work):
    run = LongRun("chat", f"{POLICY[:-1]}, text_actions: react}}")
    text = "word " * 4000
    for number in range(10):
        run.messages = [json.dumps({"role": "user", "content": text}).encode()]
        action = f"Action: read[{number}]"
        work.clear()
        run.ask(Turn(f"Action: banned[{number}]"), Turn(action))
        text += f"\n{action}\nObservation: ok"

    assert (work["digest"], run.sent.count(b"budget_exceeded")) == (2, 10)


@pytest.mark.parametrize(
    ("result_ids", "call_ids", "taken"),
    [
        (["c", "b", "a"], ["a", "b", "c", "a"], [2, 1, 0, None]),
        (["b", "", "a", "a"], ["a", "a", "", "a"], [1, 2, 0, 3]),
        (["b", "c"], ["a", "", "b", "c"], [None, 0, None, 1]),
    ],
)
def test_a_call_takes_the_first_result_that_has_its_id_or_none(result_ids, call_ids, taken):
    results = Unpaired(CHAT, [{"tool_call_id": each, "place": place} for place, each in enumerate(result_ids)])

    assert [(results.take(Call(each, "read", "")) or {}).get("place") for each in call_ids] == taken


def test_a_digest_of_framed_parts_is_the_stored_one():
    parts = ["", "é\ud800", "12:x"]

    assert digests.of_framed(digests.framed(parts[:1]), digests.framed(parts[1:])) == digest(*parts)
