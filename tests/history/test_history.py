"""The history that the model sees only ever grows, whatever the agent does to its own."""

import json

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.styles import WITH_HISTORY

NO_SEARCH = "tools: {search_web: {calls: 0}}"


def observations(asked):
    return sum("[runbrake]" in result for result in asked.results)


async def test_the_mock_provider_notices_a_lost_hidden_turn(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), thinking="One."), Turn("Done.", thinking="Two."))
    agent = proxy.agent("anthropic")
    await agent.run()

    elsewhere = proxy.agent("anthropic", "another-run", {"ANTHROPIC_API_KEY": "another-fake-key"})
    elsewhere.messages = agent.messages
    with pytest.raises(Exception, match="invalid signature"):
        await elsewhere.run(say="Thanks.")
    provider.rejected.clear()


async def test_edits_hold_on_another_proxy_with_another_policy(start, provider, style):
    provider.play(asks(call("search_web"), thinking="One."), Turn("Done.", thinking="Two."))
    agent = (await start(f"{{announce: true, {NO_SEARCH}}}")).agent(style)
    await agent.run()

    moved = (await start("limits: {steps: 10}")).agent(style)
    moved.messages = agent.messages
    await moved.run(say="Thanks.")

    assert observations(provider.asked[-1]) == 1
    provider.assert_history_only_grew()


async def test_a_model_that_says_done_twice(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(Turn("Done."), Turn("Done."), asks(call("search_web", "call_0")), Turn("Done."))
    agent = proxy.agent(style, prompt="Go on.")

    for _ in range(5):
        await agent.run()
        agent.say("Go on.")

    assert [observations(asked) for asked in provider.asked] == [0, 0, 0, 1, 1, 1]
    provider.assert_history_only_grew()


async def test_reused_call_ids(start, provider, style):
    proxy = await start(f"{{{NO_SEARCH}, limits: {{refusals: 9}}}}")
    read, search = call("read", "call_0"), call("search_web", "call_0")
    provider.play(
        asks(read), asks(read), asks(search), asks(read), asks(read), asks(search), Turn("Done."), Turn("Bye.")
    )
    agent = proxy.agent(style)

    await agent.run()
    await agent.run(say="Thanks.")

    assert ["[runbrake]" in text for text in provider.asked[-1].results] == [False, False, True, False, False, True]
    provider.assert_history_only_grew()


async def test_a_refused_call_with_no_id_is_given_one(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web", "")), asks(call("search_web", "", page=2), call("read", "")), Turn("Done."))
    agent = proxy.agent("chat")

    await agent.step()
    agent.messages[-1]["tool_calls"][0]["id"] = "made-up-by-the-client"
    await agent.use_tools([("made-up-by-the-client", "read", {})])
    await agent.run()

    assert observations(provider.asked[-1]) == 2
    provider.assert_history_only_grew()


@pytest.mark.parametrize("style", WITH_HISTORY)
async def test_an_edit_follows_its_turn_when_earlier_ones_are_dropped_and_goes_with_it(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(Turn("One."), asks(call("search_web")), Turn("Two."), Turn("Three."))
    agent = proxy.agent(style)
    await agent.run()
    await agent.run(say="Second question.")

    del agent.messages[:2]
    await agent.run(say="Third question.")
    assert observations(provider.asked[-1]) == 1

    agent.messages.clear()
    await agent.run(say="A summary of it all.")
    assert len(provider.asked[-1].history) == 1


@pytest.mark.parametrize("style", WITH_HISTORY)
async def test_a_later_delivery_at_the_same_anchor_replaces_the_edit(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web")), Turn("Done."))
    agent = proxy.agent(style)
    await agent.run()

    agent.messages.pop()
    await agent.run()
    await agent.run(say="Thanks.")

    assert observations(provider.asked[-1]) == 0


async def test_sub_agents_share_a_trajectory_and_not_their_edits(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), thinking="Hm."), Turn("Done.", thinking="So."))
    one, other = proxy.agent(style, prompt="Task one."), proxy.agent(style, prompt="Task two.")

    for say in (None, "Thanks."):
        await one.run(say)
        await other.run(say)

    assert [observations(asked) for asked in provider.asked[-2:]] == [1, 0]


@pytest.mark.parametrize("style", ["anthropic", "anthropic-stream"])
async def test_a_turn_whose_thinking_the_agent_dropped_is_restored_without_it(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), thinking="One."), Turn("Done."))
    agent = proxy.agent(style)
    await agent.run()

    agent.messages[1]["content"] = "Done."
    await agent.run(say="Thanks.")

    assert (observations(provider.asked[-1]), provider.asked[-1].signatures) == (1, 0)


async def test_cache_marks_that_move_and_system_entries_lose_no_edit(start, provider):
    proxy = await start(f"{{announce: true, {NO_SEARCH}}}")
    provider.play(asks(call("search_web"), thinking="One."), Turn("Done.", thinking="Two."))
    agent = proxy.agent("anthropic-stream")
    mark = {"cache_control": {"type": "ephemeral"}}
    agent.messages = [
        {"role": "user", "content": [{"type": "text", "text": "Find it.", **mark}]},
        {"role": "system", "content": "Mind the time."},
    ]
    await agent.run()

    agent.messages[0]["content"] = "Find it."
    agent.messages[-1]["content"][-1] |= mark
    await agent.run(say="Thanks.")

    assert provider.asked[-1].signatures == 2
    assert provider.asked[-1].body["messages"][-2]["content"][-1] == {"type": "text", "text": "Done.", **mark}


async def test_the_model_sees_arguments_that_the_agent_changed(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), call("pay", amount=100)), Turn("Done."))
    agent = proxy.agent("anthropic")

    _, calls = await agent.step()
    agent.messages[-1]["content"][0]["input"] = {"amount": 10}
    await agent.use_tools(calls)
    await agent.run()

    assert [block["input"] for block in provider.asked[-1].body["messages"][1]["content"]] == [{}, {"amount": 10}]


async def test_a_token_count_is_of_the_history_that_the_model_sees(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web")), Turn("Done."))
    agent = proxy.agent("anthropic")
    await agent.run()

    await agent.client.messages.count_tokens(model="test-model", messages=agent.messages)

    assert observations(provider.counted[0]) == 1


async def test_budgets_are_announced_at_the_end_of_the_first_user_message(start, provider, style):
    proxy = await start(
        "{announce: true, limits: {steps: 12, cost: 0.50}, tools: {search_web: {calls: 3}}}", currency="GBP"
    )
    provider.play(asks(call("search_web"), thinking="Hm."), Turn("Done."))

    await proxy.agent(style).run()

    prompt = provider.asked[-1].said[0]
    assert prompt.startswith("Find the answer.")
    assert all(part in prompt for part in ("[runbrake]", "12 steps", "0.5 GBP", "search_web: 3 calls"))
    assert json.dumps(provider.asked[-1].history).count("[runbrake]") == 1
    provider.assert_history_only_grew()


@pytest.mark.parametrize("trajectory", ["run-1", "a-new-run"])
async def test_a_conversation_that_is_already_signed_gets_no_announcement(start, provider, trajectory):
    provider.play(Turn("Done.", thinking="Hm."))
    agent = (await start()).agent("anthropic")
    await agent.run()

    moved = (await start("{announce: true, limits: {steps: 5}}")).agent("anthropic", trajectory)
    moved.messages = agent.messages
    await moved.run(say="Thanks.")

    provider.assert_history_only_grew()


async def test_an_empty_reply_to_a_reask_does_not_spoil_later_requests(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), text="Let me search."), Turn(""), Turn("Sorry."))
    agent = proxy.agent("anthropic-stream")
    await agent.run()

    assert await agent.run(say="Well?") == "Sorry."
    assert observations(provider.asked[-1]) == 1


@pytest.mark.parametrize("style", ["chat", "anthropic-stream", "responses"])  # it takes a call id
async def test_a_status_message_that_the_agent_does_not_keep_loses_no_edit(start, provider, style):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web")), asks(call("read")), Turn("Done."))
    agent = proxy.agent(style)

    agent.say("Status: step 1")
    _, calls = await agent.step()
    del agent.messages[1]
    await agent.use_tools(calls)
    await agent.run(say="Status: step 2")

    assert observations(provider.asked[-1]) == 1
