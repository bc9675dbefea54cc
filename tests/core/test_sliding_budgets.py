"""A budget whose `per` is a duration holds in any window of that length."""

from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbrake.core.accounting.periods import period_end
from tests.support.provider import Turn, asks, call

BURST = {"burst": {"cost": 0.11, "per": "10m"}}
NICKEL = Turn("Done.", output=3300)
LONG = {"idle": "1d", "lease": "1d"}


@given(st.integers(1, 30 * 86400), st.floats(1.7e9, 2e9))
def test_spend_counts_for_the_whole_window_and_at_most_a_sixtieth_more(seconds, now):
    assert seconds <= period_end(f"{seconds}s", now) - now <= seconds * 61 / 60 + 0.002


async def test_a_stopped_run_is_told_when_it_can_go_on(fleet, provider, clock):
    one, other = await fleet(budgets=BURST, trajectories=LONG)
    provider.play(NICKEL)
    began = clock()
    await one.ask(max_tokens=3333)
    clock.advance(300)
    await other.ask(max_tokens=3333)
    await other.ask(max_tokens=3333)

    stop = await (await one.ask(max_tokens=2000)).json()

    until = datetime.fromisoformat(stop["runbrake"]["until"]).timestamp()
    assert (stop["runbrake"]["outcome"], 600 <= until - began <= 610) == ("shared_budget", True)
    assert "in the last 10m" in stop["error"]["message"]
    assert "It has room again at" in stop["error"]["message"]
    clock.advance(began + 599.9 - clock())
    assert (await other.ask(max_tokens=2000)).status == 400
    clock.advance(until + 0.002 - clock())
    provider.play(Turn("Done.", output=1900))
    assert (await other.ask(max_tokens=2000)).status == 200
    assert (await one.trajectory())["outcome"] == "completed"
    clock.advance(611)
    assert [row["used"] for row in (await one.api("budgets"))["budgets"]] == ["0"]


async def test_a_long_call_counts_from_its_end(start, provider, clock):
    proxy = await start(budgets=BURST, trajectories=LONG)

    def slowly(_):
        clock.advance(900)
        return NICKEL

    provider.script = slowly
    await proxy.ask(max_tokens=3333)
    clock.advance(599)

    assert [Decimal(row["used"]) for row in (await proxy.api("budgets"))["budgets"]] == [provider.bill]


@pytest.mark.parametrize("kind", ["sqlite", "standalone"])
async def test_what_is_given_back_makes_no_room_after_its_charge_has_left(start, store_url, provider, clock, kind):
    budgets = {"emails": {"calls": 2, "tool": "send_email", "per": "10m", "by": ["label.team"]}}
    flags = {"store": store_url(kind), "tenant": f"back-{id(provider)}", "labels": {"team": "x"}}
    proxy = await start(flags=flags, budgets=budgets, trajectories=LONG)
    provider.script = lambda _: asks(call("send_email"))
    await proxy.ask()
    clock.advance(500)

    await proxy.ask()
    clock.advance(200)

    assert [row["used"] for row in (await proxy.api("budgets"))["budgets"]] == ["1"]


async def test_a_run_that_keeps_trying_spends_no_freed_room_on_a_reply_that_is_cut_again(start, provider, clock):
    proxy = await start(budgets=BURST, trajectories=LONG)
    provider.play(Turn("Done.", output=1000))
    for number in range(5):
        await proxy.ask(trajectory=f"other-{number}")
        clock.advance(100)
    provider.play(NICKEL)

    # Each of the five small charges leaves the window at a time of its own, and none makes room for the whole reply.
    statuses = []
    while 200 not in statuses and len(statuses) < 20:
        statuses.append((await proxy.ask()).status)
        clock.advance(100)

    assert (statuses[0], statuses[-1]) == (400, 200)
    assert len(provider.asked) - 5 <= 3
