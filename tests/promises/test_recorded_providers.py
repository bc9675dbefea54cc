"""The driver for recordings of real providers, on a recording that the test makes."""

import json

from tests.drive_providers import recorded
from tests.drive_providers.__main__ import drive
from tests.support import shapes
from tests.support.provider import Turn, asks, call

TASK = [{"role": "user", "content": "What is the weather?"}]
TOKENS = {"input": 9, "output": 2}


def exchange(messages, turn, tokens=TOKENS):
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    return {
        "method": "POST",
        "host": "provider.example",
        "path": "/v1/chat/completions",
        "request": {"model": "m", "messages": messages, "stream": True},
        "status": 200,
        "content_type": "text/event-stream",
        "reply": b"".join(shapes.chat_stream(turn, {"id": "reply", "model": "m"}, usage)).decode(),
        "expect": {"tokens": tokens, "tool_calls": [each.name for each in turn.calls]},
    }


def recording(folder):
    """A call and its answer. The last count is wrong, and the result has a field that an observation lacks."""
    turn = asks(call("weather"))
    asked = shapes.chat_whole(turn, {}, None)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": turn.calls[0].id, "content": "Rain", "odd": 1}
    calls = [exchange(TASK, turn), exchange([*TASK, asked, result], Turn("It rains."), TOKENS | {"output": 3})]
    path = folder / "recording.jsonl"
    path.write_text(json.dumps({"id": "weather", "format": "chat", "calls": calls}))
    return list(recorded.conversations([path]))


async def test_it_finds_the_one_difference_in_a_recording(tmp_path):
    tally = await drive("strict", recording(tmp_path))
    assert list(tally.differences) == ["chat: tokens"]
    counts = {what: row.total() for what, row in tally.counts.items()}
    assert (counts["include_usage added"], counts["tool calls: compared"], counts["follow-ups joined"]) == (2, 2, 1)


async def test_it_names_the_field_that_a_re_ask_lacks(tmp_path):
    tally = await drive("refuse", recording(tmp_path))
    assert not tally.differences
    assert list(tally.remarks) == ["chat: re-asks lack [tool].odd", "chat: restored turns lack [tool].odd"]
