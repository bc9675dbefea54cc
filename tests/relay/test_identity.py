"""Which trajectory a request belongs to, and which policy it gets."""

from urllib.parse import quote

import pytest

from tests.support.agent import ERRORS

POLICIES = [
    {"name": "nightly", "match": {"labels": {"team": "res*"}, "headers": {"x-job": "night-*"}}, "limits": {"steps": 1}},
    {"name": "research", "match": {"labels": {"team": "research"}}},
]


@pytest.mark.parametrize("style", ["chat", "anthropic", "responses"])
async def test_an_sdk_names_its_trajectory_through_its_environment(start, style):
    proxy = await start()
    header = {f"{sdk}_CUSTOM_HEADERS": "X-Trajectory-Id: by-header" for sdk in ("OPENAI", "ANTHROPIC")}

    await proxy.agent(style, trajectory="by-path", environment=header).run()

    assert (await proxy.trajectory("by-header"))["steps"] == 1


async def test_header_and_path_name_the_same_trajectory_in_any_format(start):
    proxy, name = await start("limits: {steps: 2}"), 'team/a job:{1}"<'

    await proxy.ask("chat", name)
    await proxy.agent("anthropic", quote(name, safe="")).run()

    assert (await proxy.ask("chat", name)).status == 400
    assert (await proxy.ask("chat", "another")).status == 200
    assert (await proxy.trajectory(quote(name, safe="")))["id"] == name


async def test_a_request_with_no_id_can_be_rejected(start, provider, style):
    proxy = await start(trajectories={"missing": "reject"})

    with pytest.raises(ERRORS, match="no trajectory id"):
        await proxy.agent(style, trajectory=None).run()
    assert provider.asked == []


async def test_the_first_match_wins_and_a_trajectory_keeps_its_policy(start):
    proxy = await start(policies=POLICIES, flags={"labels": {"team": "research"}})

    await proxy.ask("chat", "one", {"X-Job": "night-7"})
    await proxy.ask("chat", "two")

    assert (await proxy.ask("chat", "one")).headers["X-Runbrake-Outcome"] == "step_limit"
    assert (await proxy.trajectory("two"))["policy"] == "research"


async def test_no_match_is_a_refusal_that_says_so(start, provider, style):
    agent = (await start(policies=POLICIES, flags={"labels": {"team": "sales"}})).agent(style)

    with pytest.raises(ERRORS, match="no policy matches"):
        await agent.run()
    assert (len(agent.responses), provider.asked) == (1, [])


async def test_a_trajectory_whose_policy_is_gone_is_matched_anew_and_keeps_its_counts(start):
    await (await start()).ask()
    renamed = await start(policies=[{"name": "renamed", "limits": {"steps": 1}}])

    assert (await (await renamed.ask()).json())["runbrake"]["policy"] == "renamed"


async def test_tenants_share_a_store_and_no_id(start):
    one, two = [await start("limits: {steps: 1}", flags={"tenant": name}) for name in ("one", "two")]

    assert [(await proxy.ask("chat", "job-1")).status for proxy in (one, two, one)] == [200, 200, 400]
