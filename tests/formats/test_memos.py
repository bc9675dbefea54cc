"""A memo of an earlier request changes how long the next one takes, and never what is read or sent."""

import json
import random

import pytest

from runbrake.core.faults import Fault
from runbrake.formats import body, memos
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import loads, split_list
from runbrake.history.conversation import Conversation
from tests.support import responses_shapes
from tests.support.engine import Trajectory
from tests.support.long_runs import LongRun, calls, every_format
from tests.support.provider import Turn

POLICY = "{limits: {refusals: 999, cost: 999}, tools: {read: {max_result_bytes: 200}, banned: {calls: 0}}}"


@pytest.fixture(autouse=True)
def filed(monkeypatch):
    monkeypatch.setattr(body.MEMOS, "_filed", {})
    monkeypatch.setattr(body.MEMOS, "size", 0)
    return body.MEMOS


def request(count, task="Go.", **options):
    messages = [{"role": "user", "content": f"{task} {number} " + "x" * 1000} for number in range(count)]
    return json.dumps({"model": "m", "messages": messages, "user": "u"}, **options).encode()


def read(data):
    try:
        fields = Body(data).fields
    except Fault as fault:
        return fault.problem
    return {key: bytes(value) for key, value in fields.items()}, list(map(bytes, split_list(fields["messages"])))


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_a_request_shares_the_entries_of_the_one_before_as_it_grows(options):
    earlier = Body(request(20, **options)).memo.entries
    for count in range(27, 100, 7):
        entries = Body(request(count, **options)).memo.entries

        assert (len(entries), all(old is new for old, new in zip(earlier, entries, strict=False))) == (count, True)
        earlier = entries


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Go. 25", b"No. 25"),
        (b"Go. 29", b"\\ud800"),
        (b'"}, {"role": "user", "content": "Go. 25', b'"} ,{"role": "user", "content": "Go. 25'),
        (b'"}, {"role": "user", "content": "Go. 25', b'"} {"role": "user", "content": "Go. 25'),
        (b'"}]', b'"},]'),
        (b'"}]', b'"}, 7]'),
        (b'"}]', b'"}'),
        (b'"user": "u"', b'"messages": []'),
        (b'"user": "u"', b'"m\\u0065ssages": [{}]'),
        (b'"user": "u"', b'"Messages": []'),
        (b'"user": "u"', b'"user": NaN'),
        (b'"u"}', b'"u"} x'),
        (b'{"model"', b'{"metadata": {"messages": [{"a": 1}]}, "model"'),
    ],
)
@pytest.mark.parametrize("is_known", [True, False])
def test_a_changed_or_spoilt_body_reads_as_it_does_with_no_memo(monkeypatch, old, new, is_known):
    if is_known:
        Body(request(30))
    data = request(30).replace(old, new)
    with_memos = read(data)
    monkeypatch.setattr(memos, "LARGEST_BODY", 0)

    assert (with_memos, data != request(30)) == (read(data), True)


def test_a_known_history_inside_another_field_is_not_the_requests():
    Body(request(30))

    _, messages = read(b'{"metadata": %s, "model": "m", "messages": [{"role": "user"}]}' % request(30))

    assert messages == [b'{"role": "user"}']


def test_a_memo_of_another_formats_field_keeps_nothing_of_the_history():
    data = b'{"input": %s, "model": "m", "messages": [{"role": "user"}]}' % read(request(30))[0]["messages"]

    conversation = Conversation(CHAT, Body(data))

    assert (len(conversation), conversation.body.memo.findings) == (1, None)


def test_memos_keep_within_their_bound_and_a_large_one_drops_no_other(monkeypatch, filed):
    monkeypatch.setattr(memos, "MAX_BYTES", 200_000)
    latest = [Body(request(30, f"Task {number}")).memo for number in range(10)][-1]
    assert 150_000 < filed.size <= 200_000

    Body(request(300))

    assert Body(request(31, "Task 9")).memo.entries[0] is latest.entries[0]


def test_hidden_turns_count_against_the_bound(filed):
    run = LongRun("chat", POLICY, "word " * 4000)
    run.step(Turn("x" * 100_000, calls("banned").calls), calls("read"))

    run.step(calls("read"))

    assert filed.size > 100_000


def test_another_trajectory_with_the_same_bytes_gets_none_of_the_edits():
    run = LongRun("chat", POLICY, "word " * 4000)
    run.step(Turn("A secret.", calls("banned").calls), calls("read"), result="word " * 80)
    run.ask(calls("read"))
    assert b"A secret." in run.sent

    run.trajectory = Trajectory()
    run.ask(calls("read"))

    assert run.sent == run.body()


@every_format
def test_the_model_reads_the_same_with_memos_as_without_however_the_agent_reshapes_its_history(monkeypatch, name):
    chance = random.Random(name)
    run = LongRun(name, POLICY, "word " * 4000)
    for number in range(25):
        monkeypatch.setattr(responses_shapes, "new_id", f"{{}}_{number}".format)
        turns = [calls("banned")] * chance.randrange(2) + [calls("read", *chance.choices(["read", "banned"], k=2))]
        state = run.trajectory.state
        with monkeypatch.context() as patch:
            patch.setattr(memos, "LARGEST_BODY", 0)
            run.ask(*turns)
        expected = run.sent, run.trajectory.state.money.prefix_counts
        run.trajectory.state = state

        run.step(*turns, result=chance.choice(["ok", "word " * 80]))

        assert (run.sent, run.trajectory.state.money.prefix_counts) == expected
        starts = [at for at, message in enumerate(run.messages) if loads(message)["role"] == "assistant"]
        first, last = sorted(chance.choices(starts, k=2))
        match chance.randrange(6):
            case 0:
                del run.messages[first:last]
            case 1:
                del run.messages[last:]
            case 2:
                run.messages[last + 1] = run.messages[last + 1].replace(b"word", b"other", 1)
