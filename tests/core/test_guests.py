"""Two sidecars on one id: the opener's limits hold, and so do each one's bans, and each books its own spend."""

from decimal import Decimal

import pytest

from runbrake.config.policy import Limits
from runbrake.core.events import StoredLimits
from tests.core.test_trees import as_a_child, as_the_root, outcome
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

LEAD = {"name": "lead", "match": {"labels": {"team": "a"}}, "limits": {"steps": 4}}
WORKER = {"name": "worker", "limits": {"steps": 1}, "scope": "turn", "tools": {"delete_*": {"calls": 0}}}
QUOTE = "/partner/v1/quote"


@pytest.fixture(params=["one config", "two configs"])
def pair(request, start):
    """Starts the sidecar that opens the trajectory, and a guest. Keywords change their policies."""

    async def pair(lead=None, worker=None, **sections):
        both = [LEAD | (lead or {}), WORKER | (worker or {})]
        configs = [both, both] if request.param == "one config" else [both[:1], both[1:]]
        return [
            await start("", {"labels": {"team": team}}, policies=policies, **sections)
            for team, policies in zip("ab", configs, strict=True)
        ]

    return pair


async def test_the_limits_are_those_of_the_policy_that_opened_the_trajectory(pair):
    host, guest = await pair()

    replies = [await proxy.ask(prompt=str(n)) for n, proxy in enumerate([host, guest, guest, host, guest])]

    assert list(map(outcome, replies)) == [200] * 4 + ["step_limit"]
    run = await guest.trajectory()
    assert (run["policy"], run["labels"]) == ("lead", {"team": "a"})


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_a_guests_ban_holds_for_its_own_agent_alone(pair, provider, style):
    agents = [proxy.agent(style, prompt=f"task {n}") for n, proxy in enumerate(await pair())]
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("delete_db"))

    for agent in agents:
        await agent.run()

    assert [agent.ran for agent in agents] == [[("delete_db", {})], []]


async def test_a_guests_bans_hold_on_models_and_on_a_call_that_the_host_has_granted(pair, provider, partner):
    host, guest = await pair(worker={"tools": {"call_external_api": {"calls": 0}}, "models": ["small"]})
    provider.play(asks(call("call_external_api")))
    await host.ask()

    assert (await guest.post(QUOTE)).status == 402
    assert b"policy 'worker' does not allow 'test-model'" in (await guest.ask()).data
    assert (partner.requests, len(provider.asked)) == ([], 1)


@pytest.mark.parametrize(("in_shadow", "ran", "fifth"), [("lead", 0, 200), ("worker", 1, "step_limit")])
async def test_shadow_mode_is_each_policys_own(pair, partner, in_shadow, ran, fifth):
    changes = {"lead": {}, "worker": {"tools": {"call_external_api": {"calls": 0}}}}
    changes[in_shadow]["mode"] = "shadow"
    host, guest = await pair(**changes)
    await host.ask()

    await guest.post(QUOTE)
    replies = [await guest.ask() for _ in range(4)]

    assert (len(partner.requests), outcome(replies[-1])) == (ran, fifth)
    assert (await host.trajectory())["shadowed"]


async def test_each_books_its_spend_to_its_own_labels_and_policy(pair, provider):
    priced = {"tools": {"call_external_api": {"price": 1}}}
    host, guest = await pair(priced, priced, budgets={"all": {"cost": 9, "per": "day", "by": ["label.team", "policy"]}})
    await host.ask()
    of_the_host = provider.bill

    await guest.ask(prompt="Something longer than that")
    await guest.post(QUOTE)

    expected = {("a", "lead"): of_the_host, ("b", "worker"): provider.bill - of_the_host + 1}
    rows = (await guest.api("spend?by=team,policy"))["rows"]
    assert {(row["by"]["team"], row["by"]["policy"]): Decimal(row["cost"]) for row in rows} == expected
    budgets = (await host.api("budgets"))["budgets"]
    assert {(each["by"]["label.team"], each["by"]["policy"]): Decimal(each["used"]) for each in budgets} == expected


# Rollouts, and policies that share a name


async def relabelled(start, *policies, **sections):
    """Starts a sidecar for each policy, each with a label of its own."""
    return [
        await start("", {"labels": {"version": str(number)}}, policies=[policy], **sections)
        for number, policy in enumerate(policies)
    ]


async def test_a_chat_keeps_its_turns_when_a_rollout_renames_its_policy_and_changes_the_labels(start):
    chat = {"scope": "turn", "limits": {"steps": 1}}
    before, after = await relabelled(start, chat | {"name": "old"}, chat | {"name": "new"})

    replies = [await proxy.ask(prompt=f"turn {n}") for n, proxy in enumerate([before, after, after])]

    assert list(map(outcome, replies)) == [200] * 3


async def test_other_limits_under_the_same_name_are_reported_and_do_not_free_the_tree(start, provider, logged):
    host, guest = await relabelled(start, {"name": "default", "limits": {"cost": "0.02"}}, {"name": "default"})
    await as_the_root(host)
    provider.play(Turn("Done.", output=2000))

    assert [outcome(await as_the_root(guest, prompt=str(n))) for n in range(3)] == [200] * 3

    assert outcome(await as_a_child(guest)) == "cost_limit"
    assert [(line["trajectory"], line["labels"]) for line in logged("limits_differ")] == [("root", {"version": "1"})]
    timeline = (await host.api("trajectories/root/timeline"))["timeline"]
    assert [entry["detail"] for entry in timeline if "other limits" in entry["title"]] == ["version=1"]


async def test_a_relabelled_replica_brings_its_limits_to_a_tree_that_has_been_idle(start, clock, logged):
    policies = {"name": "default", "limits": {"duration": "1m"}}, {"name": "default"}
    before, after = await relabelled(start, *policies, trajectories={"idle": "1m"})
    await as_the_root(before)
    clock.advance(100)

    async def is_closed():
        return (await after.trajectory("root"))["closed"]

    await eventually(is_closed)
    await as_the_root(after)

    assert (outcome(await as_a_child(after)), logged("limits_differ")) == (200, [])


def test_every_limit_is_stored():
    missing = set(Limits.model_fields) - set(StoredLimits.__struct_fields__)

    assert not missing, "add these to StoredLimits, with the default None, or they will not hold at a guest"
