"""A reply that degenerates is cut while it streams, charged for what was written, and ends its run."""

import asyncio
import json
import random
from decimal import Decimal

import pytest

from runbrake.core import events as ev
from runbrake.core.types import Outcome
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.endings import Complete, WholeReply
from runbrake.formats.gemini.format import GEMINI
from runbrake.history.prompt import BYTES_PER_TOKEN
from tests.engine.test_model_transcripts import BROKE, HEAD, SENT, STREAM, USAGE, streamed, whole
from tests.support import bedrock_shapes, gemini_shapes, hosted, responses_shapes, shapes
from tests.support.agent import ALL_STYLES, ERRORS, stop_in
from tests.support.engine import Trajectory
from tests.support.provider import OUTPUT_PRICE, Turn, asks, call
from tests.support.proxy import eventually

WATCHED = "loops: {no_progress: balanced}"
BLANK = "".join(random.Random(0).choices(" \n", k=400_000))
PASSAGE = "Let me check that once more. " * 14_000
STREAMS = [style for style in (*ALL_STYLES, *hosted.STYLES) if style.endswith("stream") and "chained" not in style]
TURNS = {
    "its text": Turn(BLANK),
    "its thinking": Turn("Done.", thinking=PASSAGE),
    "a call's arguments": asks(call("write_file", content=BLANK), text="Writing."),
}


@pytest.fixture(autouse=True)
def long_pieces(monkeypatch):
    """The mock's usual pieces are so short that these replies would take seconds."""
    for module in (shapes, responses_shapes, gemini_shapes, bedrock_shapes):
        monkeypatch.setattr(module, "pieces", lambda text: [text[at : at + 997] for at in range(0, len(text), 997)])


def hanging(turn):
    """The model writes the first quarter, and the rest never comes. So only a cut can end the call."""
    turn = Turn(**vars(turn))
    turn.edit_stream = lambda events: [*events[:100], asyncio.Event()]
    return turn


# Through real sockets


@pytest.mark.parametrize("part", TURNS)
@pytest.mark.parametrize("style", STREAMS)
async def test_the_upstream_is_dropped_and_the_client_gets_the_stop(start, provider, logged, style, part):
    proxy = await start(WATCHED)
    # Gemini sends a call whole, so there is nothing to cut, and the call is only kept from the agent.
    comes_whole = style.startswith("gemini") and "call" in part
    provider.play(TURNS[part] if comes_whole else hanging(TURNS[part]))
    agent = proxy.agent(style, **({"max_tokens": 20_000} if "anthropic" in style else {}))

    with pytest.raises(ERRORS, match="no_progress") as raised:
        await agent.run()

    await eventually(lambda: provider.open == 0)
    run = await proxy.settled()
    assert (run["state"], run["outcome"], run["steps"], agent.ran) == ("stopped", "no_progress", 1, [])
    assert f"kB of {part} was" in str(raised.value)
    assert [line["outcome"] for line in logged("trajectory_ended")] == ["no_progress"]
    if not comes_whole:
        # The mock has sent 100 kB, of which one read may bring any amount.
        assert 32_000 // BYTES_PER_TOKEN <= run["tokens"]["output"] <= 100_000 // BYTES_PER_TOKEN
        assert Decimal(run["cost"]) > run["tokens"]["output"] * OUTPUT_PRICE
    with pytest.raises(ERRORS, match="no_progress") as raised:
        await agent.run(say="Go on.")
    assert (stop_in(raised.value)["outcome"], len(provider.asked)) == ("no_progress", 1)


@pytest.mark.parametrize("style", STREAMS)
async def test_a_long_table_and_an_encoded_image_arrive_whole(start, provider, style):
    table = "".join(f"| {row} | pending | 0 |\n" for row in range(2500))
    image = "Qk0" + "A" * 50_000
    provider.play(asks(call("write_file", content=image)), Turn(table))
    proxy = await start("loops: {no_progress: strict}")
    agent = proxy.agent(style)

    assert (await agent.run(), agent.ran) == (table, [("write_file", {"content": image})])
    assert (await proxy.trajectory())["outcome"] == "completed"


@pytest.mark.parametrize("style", ["chat", "anthropic", "responses", "gemini", "bedrock"])
async def test_a_whole_reply_is_delivered_but_completes_nothing_and_its_model_may_recover(start, provider, style):
    proxy = await start(WATCHED)
    provider.play(Turn(PASSAGE), Turn("Done."))
    agent = proxy.agent(style)

    assert await agent.run() == PASSAGE

    run = await proxy.trajectory()
    assert (agent.responses[-1].headers["X-Runbrake-Outcome"], run["outcome"]) == ("no_progress", "no_progress")
    assert "one passage of about 29 bytes" in str(run["events"])
    assert await agent.run(say="Go on.") == "Done."
    assert (b"degenerated" in provider.asked[1].raw, (await proxy.trajectory())["outcome"]) == (True, "completed")


async def test_a_wrap_up_cannot_follow_a_cut_in_its_stream_so_the_next_request_gets_it(start, provider):
    proxy = await start(f"{{{WATCHED}, on_limit: wrap_up}}")
    provider.play(hanging(Turn(PASSAGE)), Turn("I was stopped."))
    agent = proxy.agent("chat-stream")

    with pytest.raises(ERRORS, match="no_progress"):
        await agent.run()

    assert await agent.run() == "I was stopped."
    assert (b"degenerated" in provider.asked[1].raw, b"once more" in provider.asked[1].raw) == (True, False)
    assert (await proxy.trajectory())["outcome"] == "no_progress"


# As transcripts


def begun(policy=WATCHED, **fields):
    run = Trajectory(policy)
    exchange = run.ask(**{"stream": True} | fields)
    exchange.tell(on.RequestRead())
    return run, exchange


def until_it_ends(exchange, inputs):
    """Return how many of the inputs the exchange took."""
    for count, happened in enumerate(inputs, 1):
        if isinstance(exchange.tell(happened), do.Finish | do.SendUpstream) and count > 1:
            return count
    raise AssertionError("it has not ended")


@pytest.mark.parametrize("more", ["", "critique: {}", "on_limit: wrap_up", "limits: {cost: 5}"])
def test_the_upstream_is_closed_before_the_store_is_asked_and_no_half_call_is_written(more):
    run, exchange = begun(f"{WATCHED}\n{more}")

    taken = until_it_ends(exchange, streamed(TURNS["a call's arguments"]))

    [settled] = run.logged(ev.StepSettled)
    assert (taken < 45, exchange.ending.outcome, b"write_file" in exchange.written) == (True, "no_progress", False)
    assert [type(command) for command in exchange.commands if isinstance(command, do.CloseUpstream | do.Settle)] == [
        do.CloseUpstream,
        do.Settle,
    ]
    assert (settled.estimated, 32_000 < settled.usage.output * BYTES_PER_TOKEN < 40_000) == (True, True)
    assert run.logged(ev.Stopped) == [exchange.ending]


def test_a_reply_that_ends_in_the_same_read_is_stopped_too_and_charged_as_reported():
    run, exchange = begun(f"{WATCHED}\ntools: {{poll: {{repeatable: true}}}}")
    stream = b"".join(shapes.chat_stream(asks(call("poll"), text=PASSAGE), HEAD, USAGE))

    exchange.tell(SENT, STREAM, on.ChunkReceived(stream))

    [settled] = run.logged(ev.StepSettled)
    assert (exchange.ending.outcome, settled.estimated, settled.usage.output) == (Outcome.NO_PROGRESS, False, 20)
    assert (b"poll" in exchange.written, b"[DONE]" in exchange.written) == (False, False)


def test_a_stream_that_is_not_labelled_as_one_is_cut_in_its_first_read():
    _, exchange = begun()
    stream = b"".join(shapes.chat_stream(Turn(BLANK), HEAD, USAGE)[:60])

    relay = exchange.tell(SENT, on.ResponseStarted(200), on.ChunkReceived(stream))
    exchange.tell(on.StreamEnded())

    assert (relay.stream.is_cut, exchange.ending.outcome) == (True, Outcome.NO_PROGRESS)


def test_each_round_is_counted_afresh_and_a_re_ask_is_watched():
    run, exchange = begun(f"{WATCHED}\ntools: {{delete_db: {{calls: 0}}}}")
    for _ in range(2):
        assert isinstance(exchange.tell(*streamed(asks(call("delete_db"), text=" " * 24_576))), do.SendUpstream)

    until_it_ends(exchange, streamed(Turn(BLANK)))

    assert (exchange.ending.outcome, len(run.logged(ev.StepSettled))) == (Outcome.NO_PROGRESS, 3)


def test_a_wrap_up_that_degenerates_is_cut_and_the_first_stop_stands():
    run, first = begun(f"{WATCHED}\nlimits: {{steps: 1}}\non_limit: wrap_up")
    first.tell(*streamed(asks(call("read"))))
    exchange = run.ask(stream=True)
    exchange.tell(on.RequestRead())

    assert until_it_ends(exchange, streamed(Turn(BLANK))) < 45
    assert exchange.ending.outcome is Outcome.STEP_LIMIT


@pytest.mark.parametrize("ending", ["by itself", "broken", "whole"])
def test_shadow_mode_records_what_it_would_do_and_cuts_nothing(ending):
    run, exchange = begun(f"{WATCHED}\nmode: shadow", stream=ending != "whole")
    inputs = streamed(Turn(PASSAGE))

    exchange.tell(*{"by itself": inputs, "broken": (*inputs[:100], BROKE), "whole": whole(Turn(PASSAGE))}[ending])

    [shadowed] = run.logged(ev.Shadowed)
    assert (shadowed.code, run.logged(ev.Stopped)) == ("no_progress", [])
    assert (shadowed.action, run.state.outcome) == {
        "by itself": ("stop", Outcome.COMPLETED),
        "broken": ("stop", None),
        "whole": ("notice", Outcome.COMPLETED),
    }[ending]
    assert "one passage of about 29 bytes" in shadowed.evidence
    assert isinstance(exchange.ending, {"by itself": Complete, "broken": Exception, "whole": WholeReply}[ending])


def test_nothing_is_watched_unless_the_policy_asks():
    run, exchange = begun("")

    exchange.tell(*streamed(Turn(BLANK)))

    assert (exchange.ending, run.state.outcome) == (Complete(), Outcome.COMPLETED)
    assert exchange.done(do.RelayStream)[0].stream.watch is None


@pytest.mark.parametrize(
    "delta",
    [
        lambda text: {"reasoning": text, "reasoning_content": text},
        lambda text: {"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]},
        lambda text: {"reasoning_details": [{"type": "reasoning.summary", "summary": text}]},
        lambda text: {"thinking_blocks": [{"type": "thinking", "thinking": text}]},
        lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
    ],
)
def test_thinking_is_read_once_in_each_dialect_of_chat(delta):
    _, exchange = begun()
    pieces = [on.ChunkReceived(shapes.event(shapes.chat_chunk(delta(text)))) for text in shapes.pieces(PASSAGE)]

    until_it_ends(exchange, [SENT, STREAM, *pieces])

    assert "of its thinking was one passage of about 29 bytes" in exchange.ending.reason


def test_arguments_that_gemini_sends_in_pieces_are_watched():
    run = Trajectory(WATCHED)
    exchange = run.ask(GEMINI, json.dumps({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}).encode())
    calls = [{"name": "write_file", "willContinue": True}]
    calls += [{"partialArgs": [{"jsonPath": "$.content", "stringValue": text}]} for text in shapes.pieces(BLANK)]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [{"functionCall": each}]}}]} for each in calls]
    exchange.tell(on.RequestRead())

    until_it_ends(exchange, [SENT, STREAM, *(on.ChunkReceived(shapes.event(chunk)) for chunk in chunks)])

    assert ("of a call's arguments" in exchange.ending.reason, exchange.written) == (True, b"")
