"""The conversations within one trajectory: their roles, their loops, and their edits."""

import json

import pytest

from tests.support.agent import ERRORS
from tests.support.critic import PASS, play
from tests.support.provider import Turn, asks, call
from tests.support.styles import ONE_OF_EACH
from tests.support.teams import ANSWER, TASK, conversations, member, stepped, trajectories_of

with_and_without_an_id = pytest.mark.parametrize("name", ["run-1", None])


async def run_of(proxy, *agents):
    [name] = trajectories_of(*agents)
    return await proxy.trajectory(name)


def with_a_worker(proxy, style, name, workers):
    """A lead whose tool `delegate` runs a worker, and tells the lead of its failure, as frameworks do."""

    async def delegate(task):
        workers.append(member(proxy, style, "worker", task, name))
        try:
            return await workers[-1].run()
        except ERRORS:
            return "The worker failed."

    lead = member(proxy, style, "lead", trajectory=name)
    lead.tools["delegate"] = delegate
    return lead


@with_and_without_an_id
@pytest.mark.parametrize("style", ONE_OF_EACH)
async def test_only_the_main_conversation_is_judged_by_the_critic_and_completes_the_run(start, provider, style, name):
    proxy = await start("critique: {}")
    turns = [asks(call("delegate", task=TASK)), asks(call("read")), Turn("Its part."), Turn("The whole.")]
    _, critic = play(provider, turns, [PASS])
    workers = []
    lead = with_a_worker(proxy, style, name, workers)

    await lead.use_tools((await lead.step())[1])
    assert ((await run_of(proxy, lead))["outcome"], critic) == (None, [])
    await lead.run()

    run = await run_of(proxy, lead, *workers)
    assert conversations(run) == [("main", "first", 2), ("sub_agent", "argument", 2)]
    assert (run["outcome"], len(critic)) == ("completed", 1)


@with_and_without_an_id
async def test_the_wrap_up_goes_to_the_main_conversation(start, provider, name):
    proxy = await start("{limits: {steps: 2}, on_limit: wrap_up}")
    provider.play(asks(call("delegate", task=TASK)), asks(call("read")), Turn("This is how far I came."))

    assert await with_a_worker(proxy, "chat", name, []).run() == "This is how far I came."
    assert [b"You are the lead" in asked.raw for asked in provider.asked] == [True, False, True]


@with_and_without_an_id
async def test_a_summariser_is_a_step_on_the_side_and_the_compacted_history_goes_on(start, provider, name):
    proxy = await start("critique: {}")
    _, critic = play(provider, [asks(call("read")), asks(call("read", page=2)), Turn(ANSWER), Turn("Done.")], [PASS])
    agent = member(proxy, "chat", "clerk", trajectory=name)
    for _ in range(2):
        await agent.use_tools((await agent.step())[1])

    summariser = member(proxy, "chat", None, f"Sum up: {json.dumps(agent.messages[1:4])}", name)
    agent.messages[1:4] = [{"role": "user", "content": f"So far: {await summariser.run()}"}]
    assert ((await run_of(proxy, agent))["outcome"], critic) == (None, [])
    await agent.run()

    run = await run_of(proxy, agent, summariser)
    assert [(role, steps) for role, _, steps in conversations(run)] == [("main", 3), ("side", 1)]
    assert (run["steps"], run["outcome"], len(critic)) == (4, "completed", 1)


@with_and_without_an_id
async def test_a_next_task_with_no_tools_is_the_main_conversation(start, provider, name):
    proxy = await start("critique: {}")
    _, critic = play(provider, [Turn(ANSWER), Turn("Written.")], [PASS])
    agents = [member(proxy, "chat", "researcher", trajectory=name), member(proxy, "chat", "writer", ANSWER, name, [])]

    for agent in agents:
        await agent.run()

    assert ([role for role, _, _ in conversations(await run_of(proxy, *agents))], len(critic)) == (["main"] * 2, 2)


@with_and_without_an_id
async def test_what_starts_from_an_answer_in_a_forced_call_is_the_next_task(start, provider, name):
    proxy = await start()
    provider.play(asks(call("plan", step=TASK)), Turn("Done."))
    planner = member(proxy, "chat", "planner", trajectory=name, tools=["plan"], tool_choice="required")
    worker = member(proxy, "chat", "worker", TASK, name)

    await planner.step()
    await worker.run()

    assert (await run_of(proxy, planner, worker))["outcome"] == "completed"


@with_and_without_an_id
async def test_the_loop_rules_judge_each_conversation_by_itself(start, provider, name):
    proxy = await start("loops: {identical: {within: trajectory, stop_at: 3}}")
    provider.play(asks(*(call("delegate", task=f"{TASK} {number}") for number in range(3))), asks(call("read")))
    await member(proxy, "chat", "lead", trajectory=name).step()
    provider.script = lambda asked: asks(call("read"))
    workers = [member(proxy, "chat", "worker", f"{TASK} {number}", name) for number in range(3)]

    for worker in workers * 2:
        await worker.use_tools((await worker.step())[1])

    with pytest.raises(ERRORS, match="repeated_call"):
        await workers[0].step()


async def test_agents_that_share_an_id_and_nothing_else_are_told_apart_by_their_histories(start, provider):
    proxy = await start("loops: {identical: {within: trajectory, stop_at: 4}}")
    provider.script = lambda asked: asks(call("read")) if asked.turns < 3 else Turn("Done.")
    agents = [member(proxy, "chat", "clerk", f"Task {number}", "run-1") for number in range(3)]

    await agents[0].use_tools((await agents[0].step())[1])
    await agents[1].use_tools((await agents[1].step())[1])
    for agent in (agents[1], agents[2]):
        assert await agent.run() == "Done."

    assert len((await proxy.trajectory())["conversations"]) == 3


@pytest.mark.parametrize("changes", ["prompt", "instructions"])
async def test_an_agent_that_writes_each_request_afresh_is_one_conversation(start, provider, changes):
    proxy = await start("loops: {identical: {stop_at: 3}}")
    provider.script = lambda asked: asks(call("read"))

    async def step(notes):
        prompt, name = (notes, "clerk") if changes == "prompt" else ("Work.", notes)
        await member(proxy, "chat", name, prompt, "run-1", ["read"]).step()

    await step("Nothing so far")
    await step("It has read once")
    with pytest.raises(ERRORS, match="repeated_call"):
        await step("It has read twice")


@with_and_without_an_id
async def test_an_agent_that_retells_its_own_call_is_not_its_own_sub_agent(start, provider, name):
    proxy = await start("critique: {}")
    _, critic = play(provider, [asks(call("search", query=TASK)), Turn("Done.")], [PASS])
    prompts = ["Task: study the firm.", f"Task: study the firm. So far: search({TASK}) was fine."]
    requests = [member(proxy, "chat", "clerk", prompt, name) for prompt in prompts]

    for request in requests:
        await request.step()

    run = await run_of(proxy, *requests)
    assert (conversations(run), run["outcome"], len(critic)) == ([("main", "first", 2)], "completed", 1)


@with_and_without_an_id
async def test_an_agent_that_delegates_to_itself_has_a_sub_agent(start, provider, name):
    proxy = await start()
    provider.play(asks(call("delegate", task=TASK)), Turn("Done."))
    agents = [member(proxy, "chat", "clerk", prompt, name) for prompt in ("Study the firm.", TASK)]

    for agent in agents:
        await agent.step()

    assert conversations(await run_of(proxy, *agents))[1:] == [("sub_agent", "argument", 1)]


@pytest.mark.parametrize(("before", "after", "role"), [(None, None, "main"), ("a", "a", "main"), ("a", "b", "side")])
async def test_a_history_that_is_sent_without_tools_is_summarised_only_under_other_instructions(
    start, provider, before, after, role
):
    proxy = await start()
    provider.play(asks(call("read")), Turn("Done."))
    agent = member(proxy, "anthropic", before, trajectory="run-1", tools=["read"])
    await agent.use_tools((await agent.step())[1])
    last = member(proxy, "anthropic", after, trajectory="run-1", tools=[])
    last.messages = agent.messages

    await last.run(say="Now sum it up.")

    assert conversations(await proxy.trajectory())[-1][0] == role


async def test_two_agents_that_hand_work_back_and_forth_are_a_loop(start, provider):
    proxy = await start("loops: {identical: {stop_at: 3}}")
    provider.script = lambda asked: asks(call("transfer"))

    for name in ("triage", "billing") * 2:
        await stepped(member(proxy, "chat", name))

    with pytest.raises(ERRORS, match="repeated_call"):
        await member(proxy, "chat", "triage").step()


async def test_under_scope_turn_a_sub_agent_starts_no_turn(start, provider):
    proxy = await start("{scope: turn, limits: {steps: 2}}")
    provider.play(asks(call("delegate", task=TASK), call("delegate", task=TASK)), Turn("Its part."))

    with pytest.raises(ERRORS, match="step_limit"):
        await with_a_worker(proxy, "chat", None, []).run()
    assert len(provider.asked) == 2


async def test_an_export_keeps_the_main_conversation_for_replay(start, provider):
    proxy = await start()
    provider.play(asks(call("transfer")), asks(call("delegate", task=TASK)), Turn("Its part."), Turn("Done."))
    await member(proxy, "chat", "triage").step()
    lead = with_a_worker(proxy, "chat", None, [])
    await lead.run()
    [name] = trajectories_of(lead)

    trace = (await proxy.api(f"trajectories/{name}/export"))["trace"]

    assert [(step.get("agent"), step.get("is_main")) for step in trace] == [
        (None, None),
        ("2", True),
        ("3", None),
        ("2", True),
    ]


# A new id for each turn


async def test_edits_follow_a_chat_that_gives_each_turn_a_new_id(start, provider, style):
    replicas = [
        await start("{announce: true, tools: {search_web: {calls: 0}, read: {max_result_bytes: 300}}}")
        for _ in range(2)
    ]
    agent = replicas[0].agent(style, None, tools={"read": lambda: ANSWER})
    turn = 0

    async def name_the_turn(request):
        request.headers["X-Trajectory-Id"] = f"turn-{turn}"
        request.url = request.url.copy_with(port=int(replicas[turn % 2].url.rpartition(":")[2]))

    agent._transport.event_hooks["request"].append(name_the_turn)
    for turn in range(4):
        refused = [asks(call("search_web"), thinking="Look.")] * (turn != 1)
        provider.play(*refused, asks(call("read"), thinking="Read."), Turn(f"Answer {turn}.", thinking="End."))
        await agent.run(say=f"Question {turn}" if turn else None)

    assert len(trajectories_of(agent)) == 4
    provider.assert_history_only_grew()


@pytest.mark.parametrize(
    ("other", "follows"),
    [
        ({"user": "ann"}, True),
        ({"user": "bo"}, False),
        ({"user": "ann", "environment": {"OPENAI_API_KEY": "fake"}}, False),
    ],
)
async def test_edits_follow_only_their_own_key_and_end_user(start, provider, other, follows):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(asks(call("search_web", query="a secret")), Turn("Done."))
    first, second = proxy.agent("chat", "turn-1", user="ann"), proxy.agent("chat", "turn-2", **other)
    await first.run()
    second.messages = first.messages

    await second.run(say="Thanks.")

    assert (b"a secret" in provider.asked[-1].raw) == follows
