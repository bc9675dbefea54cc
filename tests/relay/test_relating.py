"""The evidence that puts the conversations of a run with no id in one trajectory, and what is no evidence."""

import asyncio
import json
from decimal import Decimal

import pytest

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.styles import ONE_OF_EACH
from tests.support.teams import (
    ANOTHER_KEY,
    ANSWER,
    CALL_ID,
    TASK,
    conversations,
    lost,
    member,
    prose,
    stepped,
    trajectories_of,
)

EVIDENCE = {
    "call_id": (asks(call("read", CALL_ID)), f'Sum up: <tool_call id="{CALL_ID}" name="read">'),
    "argument": (asks(call("delegate", task=TASK)), f"Your task is {TASK} Be thorough."),
    "quote": (Turn(ANSWER), f"Write it up. The context is: {ANSWER}"),
    "handoff": (asks(call("transfer")), "Find the answer."),
}
each_evidence = pytest.mark.parametrize("evidence", EVIDENCE)


async def lead_then(proxy, provider, reply, prompt, name="worker", lead=None, **options):
    """Let a lead get this reply, and say whether an agent with this prompt then shares its trajectory."""
    provider.play(reply, Turn("Done."))
    first = await stepped(lead or member(proxy, "chat", "lead"))
    return await stepped(member(proxy, "chat", name, prompt, **options)) == first


@each_evidence
async def test_each_kind_of_evidence_holds_across_replicas_formats_and_keys(fleet, provider, evidence):
    one, other = await fleet("limits: {steps: 2}")
    reply, prompt = EVIDENCE[evidence]
    provider.play(reply, asks(call("read")))
    lead = member(one, "chat", "lead")
    worker = member(other, "anthropic", "worker", prompt, environment=ANOTHER_KEY)

    await lead.step()
    with pytest.raises(ERRORS, match="step_limit"):
        await worker.run()

    [name] = trajectories_of(lead, worker)
    run = await one.trajectory(name)
    assert [(joined_by, steps) for _, joined_by, steps in conversations(run)] == [("first", 1), (evidence, 1)]
    assert sum(Decimal(each["cost"]) for each in run["conversations"]) == Decimal(run["cost"]) == provider.bill
    assert (len(provider.asked), await lost(one, other)) == (2, 0)


@pytest.mark.parametrize("style", ONE_OF_EACH)
@pytest.mark.parametrize("evidence", ["argument", "quote", "handoff"])
async def test_each_format_leaves_evidence_and_finds_it(start, provider, style, evidence):
    proxy = await start()
    reply, prompt = EVIDENCE[evidence]
    provider.play(reply, Turn("Done."))

    assert await stepped(member(proxy, style, "lead")) == await stepped(member(proxy, style, "worker", prompt))


@each_evidence
@pytest.mark.parametrize(("user", "joins"), [({"user": "bo"}, False), ({"safety_identifier": "ann"}, True), ({}, True)])
async def test_another_end_user_is_never_related(start, provider, evidence, user, joins):
    proxy = await start()
    lead = member(proxy, "chat", "lead", user="ann")

    assert await lead_then(proxy, provider, *EVIDENCE[evidence], lead=lead, **user) == joins


@each_evidence
async def test_other_labels_are_never_related(start, provider, evidence):
    ours, theirs = [await start(flags={"labels": {"team": team}}) for team in ("research", "sales")]

    assert not await lead_then(theirs, provider, *EVIDENCE[evidence], lead=member(ours, "chat", "lead"))


@pytest.mark.parametrize("evidence", ["call_id", "argument", "quote"])
async def test_an_agent_with_no_id_is_related_to_a_run_that_has_one(start, provider, evidence):
    proxy = await start()

    assert await lead_then(proxy, provider, *EVIDENCE[evidence], lead=member(proxy, "chat", "lead", trajectory="named"))


@each_evidence
async def test_evidence_that_fits_two_runs_is_none_and_counts_as_lost(start, provider, evidence):
    proxy = await start()
    reply, prompt = EVIDENCE[evidence]
    provider.play(reply, reply, Turn("Done."))
    twins = {await stepped(member(proxy, "chat", "lead")) for _ in range(2)}

    assert await stepped(member(proxy, "chat", "worker", prompt)) not in twins
    assert (len(twins), await lost(proxy)) == (2, 1)


async def test_evidence_of_two_different_runs_is_none_but_a_stock_passage_spoils_nothing(start, provider):
    proxy = await start()
    stock, hers, his = (prose(seed, 450) for seed in ("stock", "hers", "his"))
    provider.play(Turn(stock + hers), Turn(f"Well. {stock}{his}"), Turn("Done."))
    runs = [await stepped(member(proxy, "chat", "lead")) for _ in range(2)]

    found = [await stepped(member(proxy, "chat", "worker", prompt)) for prompt in (hers + his, stock, stock + his)]

    assert [each in runs for each in found] == [False, False, True]
    assert found[2] == runs[1]


@pytest.mark.parametrize(("mode", "counted"), [("shadow", 1), ("disabled", 0)])
async def test_relating_can_be_watched_or_turned_off(start, provider, logged, mode, counted):
    proxy = await start(trajectories={"relate": mode})

    assert not await lead_then(proxy, provider, *EVIDENCE["argument"])
    assert [line["joined_by"] for line in logged("shadow_join")] == ["argument"] * counted
    assert await lost(proxy) == counted


# Quotes


@pytest.mark.parametrize(
    ("quote", "joins"),
    [(ANSWER[:200], True), (ANSWER[-200:], True), (ANSWER[37:237], True), (ANSWER[:199], False)],
    ids=["start", "end", "middle", "short"],
)
async def test_a_quote_is_200_characters(start, provider, quote, joins):
    table = json.dumps([{"row": {"id": number}} for number in range(3000)])
    prompt = f"{table}{' ' * 9000}<{quote}>{prose(2, 3000)}"

    assert await lead_then(await start(), provider, Turn(ANSWER), prompt) == joins


async def test_text_without_spaces_is_quoted_and_delegated_too(start, provider):
    proxy = await start()
    text = "".join(chr(0x4E00 + number * 7919 % 20_000) for number in range(400))

    assert await lead_then(proxy, provider, Turn(text[:300]), f"「{text[:300]}」")
    assert await lead_then(proxy, provider, asks(call("delegate", task=text[360:])), f"「{text[360:]}」")


@pytest.mark.parametrize("document", [ANSWER, ANSWER.replace(" ", '\n"é/')], ids=["plain", "escaped"])
async def test_a_reply_that_repeats_its_own_request_is_not_quoted_by_another_run_on_that_document(
    start, provider, document
):
    proxy = await start()
    lead = member(proxy, "chat", "lead", f"Read: {document}")

    assert not await lead_then(proxy, provider, Turn(f"It says:\n{document}"), f"Check this:\n{document}", lead=lead)
    assert await lost(proxy) == 0


@pytest.mark.parametrize("how", ["chained", "file"])
async def test_a_reply_to_input_that_cannot_be_read_is_quoted_only_from_its_start(start, provider, how):
    proxy = await start()
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": ANSWER}}
    reply = f"It says: {ANSWER}"
    if how == "file":
        lead = member(proxy, "anthropic", "lead", [document])
    else:
        lead = member(proxy, "responses-chained", "lead", ANSWER)
        await lead.run()
        lead.say("Quote it.")

    assert not await lead_then(proxy, provider, Turn(reply), f"Check this: {ANSWER}", lead=lead)
    assert await stepped(member(proxy, "chat", "writer", reply)) in trajectories_of(lead)


async def test_a_run_takes_the_first_end_user_that_joins_it_and_no_other(start, provider):
    proxy = await start()
    provider.play(Turn(ANSWER), Turn("Done."))
    first = await stepped(member(proxy, "chat", "lead"))

    found = [await stepped(member(proxy, "chat", "writer", ANSWER, user=name)) for name in ("ann", "bo")]

    assert [each == first for each in found] == [True, False]


async def test_a_run_that_an_operator_stopped_stops_its_next_task(start, provider):
    proxy = await start()
    provider.play(Turn(ANSWER))
    await proxy.act("stop", await stepped(member(proxy, "chat", "researcher")))

    with pytest.raises(ERRORS, match="killed"):
        await member(proxy, "chat", "writer", ANSWER).run()
    assert len(provider.asked) == 1


# Arguments


@pytest.mark.parametrize(("length", "joins"), [(40, True), (39, False)])
async def test_an_argument_is_40_characters_at_any_depth(start, provider, length, joins):
    task = prose("short", length)
    reply = asks(call("delegate", jobs=[{"task": f" {task}\n"}]))

    assert await lead_then(await start(), provider, reply, f"{prose(1, 40_000)}{task} Go.") == joins


async def test_an_open_call_is_claimed_once_even_by_requests_that_race(fleet, provider):
    replicas = await fleet()
    provider.play(asks(call("delegate", task=TASK)), Turn("Done."))
    first = await stepped(member(replicas[0], "chat", "lead"))
    workers = [member(replicas[number % 2], "chat", "worker", TASK) for number in range(6)]

    found = await asyncio.gather(*map(stepped, workers))

    assert (found.count(first), len(set(found)), await lost(*replicas)) == (1, 6, 5)


async def test_a_call_that_has_its_result_cannot_be_claimed_and_the_late_worker_counts_as_lost(start, provider):
    proxy = await start()
    provider.play(asks(call("delegate", task=TASK)), Turn("Done."))
    lead = member(proxy, "chat", "lead")
    await lead.run()

    assert await stepped(member(proxy, "chat", "worker", TASK)) not in trajectories_of(lead)
    assert await lost(proxy) == 1


@pytest.mark.parametrize("write", [repr, json.dumps])
async def test_a_string_in_an_action_that_is_code_is_an_argument(start, provider, write):
    proxy = await start("text_actions: {pattern: '(?P<tool>worker)[(](?P<args>.*)[)]'}")
    task = f'## Task\n{TASK} It\'s "urgent", see C:\\notes.'

    assert await lead_then(proxy, provider, Turn(f"worker(task={write(task)})"), f"Do this: {task}")


async def test_a_refused_call_cannot_be_claimed(start, provider):
    proxy = await start("tools: {delegate: {calls: 0}}")

    assert not await lead_then(proxy, provider, asks(call("delegate", task=TASK), call("read")), TASK)


async def test_parallel_calls_are_each_claimed_even_for_the_same_task(start, provider):
    proxy = await start()
    tasks = [TASK, TASK, f"{TASK} 1", f"{TASK} 12"]
    provider.play(asks(*(call("delegate", task=task) for task in tasks)), Turn("Done."))
    name = await stepped(member(proxy, "chat", "lead"))

    for task in reversed(tasks):
        await member(proxy, "chat", "worker", task).run()

    assert conversations(await proxy.trajectory(name))[1:] == [("sub_agent", "argument", 1)] * 4


@pytest.mark.parametrize(
    ("argument", "name", "prompt", "joins"),
    [
        (TASK, "worker", f"Translate: {TASK}", True),
        (TASK, "lead", f"Again: {TASK}", False),
        (TASK, "worker", f"{prose(1, 400)} {TASK}", False),
        ("/srv/app/src/billing/invoices/render_totals.py", "worker", "{argument} " + prose(1, 200), False),
    ],
    ids=["passed-on", "same-agent", "among-other-words", "path"],
)
async def test_an_argument_that_other_runs_may_have_must_be_the_task_of_another_agent(
    start, provider, argument, name, prompt, joins
):
    proxy = await start()
    lead = member(proxy, "chat", "lead", f"Deal with this: {TASK}")
    reply = asks(call("use", text=argument))

    assert await lead_then(proxy, provider, reply, prompt.format(argument=argument), name, lead) == joins


# Handoffs


async def test_work_that_is_handed_back_returns_to_its_conversation_and_its_calls_stay_counted(start, provider):
    proxy = await start()
    provider.play(*(asks(call(f"transfer_to_{name}")) for name in ("billing", "triage")), Turn("Done."))

    [name] = {await stepped(member(proxy, "responses", each)) for each in ("triage", "billing", "triage")}

    run = await proxy.trajectory(name)
    assert conversations(run) == [("main", "first", 2), ("main", "handoff", 1)]
    assert (run["outcome"], run["calls"]) == ("completed", 2)


@pytest.mark.parametrize("steps", [1, 2, 3])
async def test_a_call_that_a_stopped_run_left_open_draws_no_later_run_in(start, provider, steps):
    proxy = await start(f"limits: {{steps: {steps}}}")
    provider.script = lambda asked: asks(call("transfer"))
    runs = [[member(proxy, "chat", name) for name in ("triage", "billing") * 2][: steps + 1] for _ in range(2)]

    for *agents, last in runs:
        for agent in agents:
            await agent.step()
        with pytest.raises(ERRORS, match="step_limit"):
            await last.step()

    assert [len(trajectories_of(*agents)) for agents in runs] == [1, 1]
    assert len(provider.asked) == 2 * steps


async def test_a_second_run_is_no_handoff_while_the_first_works_with_its_second_agent(start, provider):
    proxy = await start()
    provider.play(asks(call("transfer")), asks(call("look_up", order=7)), Turn("Done."))

    first, second, third = [await stepped(member(proxy, "chat", each)) for each in ("triage", "billing", "triage")]

    assert first == second != third


@pytest.mark.parametrize(
    "names",
    [
        ("clerk", "clerk"),
        ("clerk. It is 2026-12-31T08:00:01", "clerk. It is 2026-12-31T08:00:02"),
        (f"clerk. {ANSWER} You serve Ann", f"clerk. {ANSWER} You serve Bo"),
    ],
    ids=["same", "time", "customer"],
)
async def test_a_second_run_of_one_agent_is_no_handoff(start, provider, names):
    proxy = await start()
    provider.play(asks(call("read")))

    assert len({await stepped(member(proxy, "chat", name, tools=["read"])) for name in names}) == 2
    assert await lost(proxy) == 0


async def test_a_greeting_does_not_take_over_a_chat_that_began_with_it(start, provider, style):
    proxy = await start()
    provider.play(Turn("Hello."), asks(call("book")), Turn("Hello."))
    chat = member(proxy, style, "clerk", "Hi")
    await chat.run()
    chat.say("Book a flight.")

    assert await stepped(chat) != await stepped(member(proxy, style, "tutor", "Hi"))


async def test_a_conversation_with_a_request_in_flight_is_not_handed_off(start, provider):
    proxy = await start()
    arrived, may_answer = asyncio.Event(), asyncio.Event()

    async def slowly(asked):
        arrived.set()
        await may_answer.wait()
        return Turn("Done.")

    provider.play(asks(call("read"), call("read_more")))
    lead = member(proxy, "chat", "lead")
    _, calls = await lead.step()
    lead.messages[-1]["tool_calls"].pop()
    await lead.use_tools(calls[:1])
    provider.script = slowly
    waiting = asyncio.create_task(stepped(lead))
    await arrived.wait()
    provider.play(Turn("Done."))

    other = await stepped(member(proxy, "chat", "worker"))
    may_answer.set()
    assert other != await waiting


# Many runs


@pytest.mark.slow
async def test_50_runs_of_one_prompt_that_each_delegate_on_two_replicas_are_50_trajectories(
    start, store_url, provider, tmp_path
):
    flags = {"store": store_url("standalone"), "tenant": tmp_path.name}
    replicas = [await start("limits: {steps: 4}", flags) for _ in range(2)]
    numbers = iter(range(50))
    all_are_waiting = asyncio.Barrier(50)

    def script(asked):
        if asked.results:
            return Turn(ANSWER)
        if b"You are the worker" in asked.raw:
            return asks(call("read"))
        return asks(call("delegate", task=f"{TASK} This is about order {next(numbers)}", context=ANSWER))

    teams = []
    for number in range(50):
        teams.append((member(replicas[number % 2], "chat", "lead"), member(replicas[1 - number % 2], "chat", "worker")))
        await asyncio.sleep(0)  # the replicas share this loop, and 100 clients take long to build

    async def one_run(lead, worker):
        _, [(call_id, _, arguments)] = await lead.step()
        await all_are_waiting.wait()
        worker.messages[-1]["content"] = f"{arguments['context']}\n{arguments['task']}"
        lead.messages.append({"role": "tool", "tool_call_id": call_id, "content": await worker.run()})
        await lead.run()
        return trajectories_of(lead, worker)

    provider.script = script
    runs = await asyncio.gather(*(one_run(*team) for team in teams))

    assert ({len(each) for each in runs}, len(set.union(*runs)), await lost(*replicas)) == ({1}, 50, 0)


async def test_unrelated_runs_that_share_a_long_prompt_a_document_and_a_stock_reply_stay_apart(start, provider):
    proxy = await start()
    rules, document, stock = prose("rules", 3000), prose("document", 3000), prose("stock", 600)

    def script(asked):
        if asked.turns == 0:
            return asks(call("search", passage=document[500:900]), text=f"I will look for: {document[:600]}")
        return Turn(stock if asked.turns == 1 else f"{stock} {document[1000:2000]}")

    provider.script = script
    questions = [f"{document}\nQuestion {number % 10}?" for number in range(20)]
    agents = [member(proxy, "chat", f"clerk. {rules}", question, tools=["search"]) for question in questions]
    for step in range(3):
        for agent in agents:
            await agent.use_tools((await agent.step())[1])
            if step:
                agent.say("Are you sure?")

    assert {len(trajectories_of(agent)) for agent in agents} == {1}
    assert (len(trajectories_of(*agents)), await lost(proxy)) == (20, 0)
