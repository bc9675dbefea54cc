"""A request with no id stays in its run, though its client has reshaped the model's last turn or added one."""

import json

import pytest
from aiohttp import web

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call

OWN_CALL = {"id": "own", "type": "function", "function": {"name": "load", "arguments": "{}"}}
OWN_TURNS = {
    "ok": [{"role": "assistant", "content": "OK"}, {"role": "user", "content": "This is the file."}],
    "call": [{"role": "assistant", "tool_calls": [OWN_CALL]}, {"role": "tool", "tool_call_id": "own", "content": "1"}],
}


def trajectories(*agents):
    return {response.headers["X-Trajectory-Id"] for agent in agents for response in agent.responses}


@pytest.mark.parametrize("own", OWN_TURNS)
async def test_a_turn_that_the_client_wrote_after_the_models(start, provider, own):
    provider.play(asks(call("delete_db", "a"), call("read", "b")), Turn("Done."))
    proxy = await start("tools: {delete_db: {calls: 0}}")
    agent = proxy.agent("chat", trajectory=None)
    await agent.use_tools((await agent.step())[1])
    agent.messages += OWN_TURNS[own]

    await agent.run()

    [trajectory] = trajectories(agent)
    assert provider.asked[1].results[0].startswith("[runbrake]")
    assert "results_seen" in [event["type"] for event in (await proxy.trajectory(trajectory))["events"]]


async def test_an_earlier_greeting_joins_nothing(start, provider):
    provider.play(Turn("Hello! How can I help?"))
    proxy = await start()
    first, second = (proxy.agent("chat", trajectory=None, prompt="Hi") for _ in range(2))
    await first.run()
    second.messages = [*first.messages, {"role": "user", "content": "Two and two?"}, *OWN_TURNS["ok"]]

    await second.run()

    assert len(trajectories(first, second)) == 2


@pytest.mark.parametrize(
    ("written", "sent_back"), [("Four.", "<think>Add.</think>\nFour."), ("<think>Add.</think>Four.", "Four.")]
)
async def test_thinking_that_moves_into_the_text_or_out_of_it(start, provider, written, sent_back):
    provider.play(Turn(written))
    agent = (await start()).agent("chat", trajectory=None)
    await agent.run()
    agent.messages[-1]["content"] = sent_back

    await agent.run(say="Halve it.")

    assert len(trajectories(agent)) == 1


async def test_calls_that_the_client_has_renamed(start, provider):
    provider.play(asks(call("read", "call_0"), call("delete_db", "call_1")), Turn("Done."))
    agent = (await start("tools: {delete_db: {calls: 0}}")).agent("responses", trajectory=None)
    await agent.use_tools((await agent.step())[1])
    agent.messages = json.loads(json.dumps(agent.messages).replace("call_0", "first:call_0"))

    await agent.run()

    assert len(trajectories(agent)) == 1


async def test_a_history_that_the_provider_has_compacted(start, provider):
    agent = (await start()).agent("responses", trajectory=None)
    await agent.run()
    compacted = await agent.client.responses.compact(model="test-model", input=agent.messages, instructions="Be brief.")
    agent.messages = [compacted.output[-1].to_dict()]

    await agent.run(say="Go on.")

    assert len(trajectories(agent)) == 1


async def test_a_turn_that_the_client_made_out_of_an_error(start, provider):
    provider.play(web.json_response({"error": {"code": "tool_use_failed"}}, status=400), Turn("Done."))
    agent = (await start()).agent("chat", trajectory=None)
    with pytest.raises(ERRORS):
        await agent.run()
    agent.messages += OWN_TURNS["call"]

    await agent.run()

    assert len(trajectories(agent)) == 1
