"""Races and timeouts of a call at a tool endpoint, as transcripts."""

import pytest

from runbrake.core import endpoint, stops
from runbrake.core import events as ev
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Code, Outcome
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.endings import Abandoned, Complete, Forward
from runbrake.engine.tool import Phase, ToolExchange
from tests.support.engine import Trajectory

CENT = 10**7
PRICED = "tools: {quote: {price: 0.01, timeout: 5s}}"


def running(run):
    exchange = run.call()
    exchange.tell(on.RequestRead())
    assert isinstance(exchange.ending, Forward)
    exchange.tell(on.RequestSent())
    return exchange


def test_only_the_first_settlement_counts():
    run = Trajectory(PRICED)
    exchange = running(run)

    for happened in (on.ResultReceived(endpoint.Result(cost=cost * CENT)) for cost in (3, 7)):
        exchange.tell(happened, on.ClientLeft())

    assert (exchange.ending, run.state.cost, len(run.logged(ev.CallSettled))) == (Complete(), 3 * CENT, 1)


def test_a_call_whose_client_leaves_is_charged_only_if_it_has_left_too():
    run = Trajectory(PRICED)
    granted = run.call()
    granted.tell(on.RequestRead(), on.ClientLeft())
    assert (granted.ending, run.state.cost, run.state.calls.granted) == (Abandoned(), 0, 0)

    running(run).tell(on.ClientLeft())

    assert (run.state.cost, run.state.calls.granted, run.state.calls.grants) == (CENT, 1, {})


@pytest.mark.parametrize(("elapsed", "seconds"), [(0, 5), (58, 2)])
def test_a_call_may_take_its_timeout_or_what_is_left_of_the_duration(elapsed, seconds):
    run = Trajectory(f"{PRICED}\nlimits: {{duration: 60s}}")
    running(run).tell(on.ResultReceived(endpoint.Result()))
    run.now += elapsed
    exchange = run.call()

    exchange.tell(on.RequestRead())

    assert exchange.ending.seconds == seconds


@pytest.mark.parametrize("is_settled", [False, True], ids=["awaiting the result", "passing it on"])
@pytest.mark.parametrize("cause", [None, Outcome.TIME_LIMIT, Outcome.KILLED])
def test_a_cut_call_is_settled_once_and_told_why(cause, is_settled):
    run = Trajectory(f"{PRICED}\nlimits: {{duration: 60s}}")
    exchange = running(run)
    if is_settled:
        exchange.tell(on.ResultReceived(endpoint.Result()))
    # A timer may fire a moment early.
    run.now += 59.995 if cause is Outcome.TIME_LIMIT else 5
    if cause is Outcome.KILLED:
        run.decide(lambda transaction: stops.kill(transaction, ""))

    exchange.tell(on.TimerFired(5))

    assert (run.state.outcome, len(run.logged(ev.CallSettled))) == (cause, 1)
    if cause:
        assert exchange.ending == run.state.status.stop
    else:
        assert (exchange.ending.code, "time limit of 5 s" in exchange.ending.observation) == (Code.TOOL_FAILED, True)


@pytest.mark.parametrize("was_stored", [True, False])
def test_a_grant_that_may_have_been_stored_is_given_back(was_stored):
    run, down = Trajectory(PRICED), Fault(Cause.STORE_FAILED, "down")
    exchange = run.call()
    judged = run.decide(exchange.tell(on.RequestRead(), until=do.Decide).decision, stores=was_stored)

    exchange.tell(on.Failed(down, in_doubt=judged))

    assert (exchange.ending, run.state.cost, run.state.calls.grants) == (down, 0, {})


@pytest.mark.parametrize("is_freed", [True, False])
def test_a_call_waits_for_a_hold_and_is_refused_for_free_if_that_stays(is_freed):
    run = Trajectory("limits: {cost: 0.15, refusals: 0}\ntools: {quote: {cost_per_call: 0.10}}")
    holder, waiter = running(run), run.call()
    assert waiter.tell(on.RequestRead()) == do.Wait()
    run.now += 30
    if is_freed:
        holder.tell(on.ResultReceived(endpoint.Result(cost=CENT)))

    waiter.tell(on.WaitEnded())

    assert (type(waiter.ending).__name__, run.state.outcome) == ("Forward" if is_freed else "Refused", None)


def test_every_phase_has_its_row_and_can_take_a_failure():
    assert [phase for phase in Phase if on.Failed not in ToolExchange.TRANSITIONS[phase]] == []
