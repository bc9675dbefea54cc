"""What a request takes from the run that it is related to, and what it never gets to see or lift."""

import json

import pytest

from tests.support.agent import ERRORS
from tests.support.critic import FAIL, play
from tests.support.provider import Turn, asks, call
from tests.support.teams import (
    ANOTHER_KEY,
    ANSWER,
    CALL_ID,
    TASK,
    member,
    stepped,
    trajectories_of,
)


async def test_a_related_request_gets_no_edit_of_another_key_and_keeps_its_own(start, provider):
    proxy = await start("tools: {search_web: {calls: 0}}")
    refused = [asks(call("search_web", query=secret)) for secret in ("first secret", "second secret")]
    provider.play(refused[0], asks(call("read")), refused[1], asks(call("read")), Turn("Done."))
    first, fallback = member(proxy, "chat", "lead"), member(proxy, "chat", "lead", environment=ANOTHER_KEY)
    fallback.messages = first.messages

    seen = []
    for agent in (first, fallback):
        await agent.use_tools((await agent.step())[1])
    for agent in (fallback, first):
        await agent.step()
        agent.messages.pop()
        seen.append([secret in provider.asked[-1].raw.decode() for secret in ("first secret", "second secret")])

    assert len(trajectories_of(first, fallback)) == 1
    assert seen == [[False, True], [True, False]]
    assert b"first secret" not in provider.asked[2].raw


async def test_a_related_request_gets_the_stop_without_the_critics_reasons(start, provider):
    proxy = await start("critique: {revisions: 0}")
    play(provider, [asks(call("read", CALL_ID)), Turn("Done.")], [FAIL])
    lead = member(proxy, "chat", "lead")

    for _ in range(2):
        with pytest.raises(ERRORS, match="No observation says that"):
            await lead.run()
    with pytest.raises(ERRORS, match="critique_failed") as raised:
        await member(proxy, "chat", "reader", CALL_ID).run()
    assert "observation" not in raised.value.response.text


async def test_under_scope_turn_evidence_with_another_key_lifts_no_stop(start, provider):
    proxy = await start("{scope: turn, limits: {steps: 1}}")
    provider.play(asks(call("read", CALL_ID)), Turn("Done."))

    for agent in (member(proxy, "chat", "lead"), member(proxy, "chat", "reader", CALL_ID, environment=ANOTHER_KEY)):
        with pytest.raises(ERRORS, match="step_limit"):
            await agent.run()


async def test_a_sub_agent_keeps_the_bans_of_the_policy_that_its_headers_match(start, provider):
    workers = {"name": "workers", "match": {"headers": {"x-role": "worker"}}, "tools": {"deploy": {"calls": 0}}}
    proxy = await start(policies=[workers, {"name": "leads"}])
    provider.play(asks(call("delegate", task=TASK)), *[asks(call("deploy"), call("read"))] * 2, Turn("Done."))
    lead, worker = (
        member(proxy, "chat", "lead"),
        member(proxy, "chat", "worker", TASK, extra_headers={"x-role": "worker"}),
    )

    name = await stepped(lead)
    await worker.run()

    assert (trajectories_of(worker), [tool for tool, _ in worker.ran]) == ({name}, ["read", "read"])
    assert (await proxy.trajectory(name))["policy"] == "leads"


async def test_the_index_and_the_log_hold_no_text_of_the_evidence(start, provider, tmp_path):
    proxy = await start(trajectories={"excerpts": False})
    provider.play(asks(call("delegate", task=TASK), text=ANSWER), Turn("Done."))
    name = await stepped(member(proxy, "chat", "lead", user="ann@example.com"))
    await member(proxy, "chat", "worker", TASK).run()

    stored = (
        b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
        + json.dumps(await proxy.trajectory(name)).encode()
    )
    assert b"sub_agent" in stored
    assert [text for text in (TASK[:20], ANSWER[:20], "ann@", "You are", "fake-key") if text.encode() in stored] == []
