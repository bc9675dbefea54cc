"""Races and timeouts of a model request, as transcripts: this happens, so that must be done."""

import json

import pytest

from runbrake.core import events as ev
from runbrake.core import stops
from runbrake.core.critique import Review
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Outcome
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine import retrying
from runbrake.engine.endings import Abandoned, Complete, NoReply, TimedOut, WholeReply
from runbrake.engine.model import ModelExchange, Phase
from tests.support import shapes
from tests.support.engine import Trajectory
from tests.support.provider import Turn, asks, call

BAN = "tools: {delete_db: {calls: 0}}"
HEAD = {"id": "reply", "model": "m"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 20}
SENT = on.RequestSent()
STREAM = on.ResponseStarted(200, is_event_stream=True)
STORE_DOWN = Fault(Cause.STORE_FAILED, "down")
BROKE = on.UpstreamFailed(Fault(Cause.UPSTREAM_FAILED, "broke"))


def whole(turn):
    return SENT, on.ResponseStarted(200), on.BodyReceived(json.dumps(shapes.chat_whole(turn, HEAD, USAGE)).encode())


def chunks(turn):
    return [on.ChunkReceived(event) for event in shapes.chat_stream(turn, HEAD, USAGE)]


def streamed(turn):
    return SENT, STREAM, *chunks(turn), on.StreamEnded()


def kill(run):
    run.decide(lambda transaction: stops.kill(transaction, ""))


def test_a_refused_streamed_call_goes_back_to_the_model_and_the_stream_goes_on():
    run = Trajectory(BAN)
    exchange = run.ask(stream=True)

    assert isinstance(exchange.tell(on.RequestRead()), do.SendUpstream)
    re_ask = exchange.tell(*streamed(asks(call("delete_db"), text="Deleting.")))
    assert (exchange.phase, b"budget_exceeded" in re_ask.body, b"Deletin" in exchange.written) == (
        "SENDING",
        True,
        True,
    )
    exchange.tell(*streamed(Turn("I cannot.")))

    assert (exchange.ending, b"delete_db" in exchange.written, exchange.written.count(b"[DONE]")) == (
        Complete(),
        False,
        1,
    )
    assert [type(event).__name__ for event in run.events] == [
        *("Opened", "ConversationJoined", "StepAdmitted"),
        *("StepSettled", "CallRefused"),
        "StepAdmitted",
        *("StepSettled", "Replied", "HistoryEdited", "TurnDelivered", "Answered"),
    ]


# Each way to reach a phase, with the steps that are then counted, and whether the model may have worked.
PHASES = {
    "before it is sent": ([], 0, False),
    "awaiting the response": ([SENT], 1, True),
    "reading a body": ([SENT, on.ResponseStarted(200)], 1, True),
    "reading a stream": ([SENT, STREAM, *chunks(Turn("Some words."))[:2]], 1, True),
    "reading an error": ([SENT, on.ResponseStarted(500)], 0, False),
}


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("cause", ["left", "duration", "killed", "longest call", "bug"])
def test_whatever_ends_a_call_in_whichever_phase_settles_it_once_and_says_why(phase, cause):
    inputs, steps, is_billed = PHASES[phase]
    run = Trajectory("limits: {duration: 10s, cost: 1}")
    exchange = run.ask(stream=True)
    exchange.tell(on.RequestRead(), *inputs)
    bug = Fault(Cause.INTERNAL, "bug")
    run.now += 10 if cause == "duration" else 1
    if cause == "killed":
        kill(run)

    exchange.tell({"left": on.ClientLeft(), "bug": on.Failed(bug)}.get(cause, on.TimerFired()))

    [settled] = run.logged(ev.StepSettled)
    assert (run.state.money.flights, run.state.money.steps, settled.cost > 0) == ({}, steps, is_billed)
    assert (settled.estimated, len(exchange.done(do.CloseUpstream))) == (is_billed, 1)
    expected = {"left": Abandoned(), "longest call": TimedOut(), "bug": bug}.get(cause) or run.state.status.stop
    assert exchange.ending == expected
    assert run.state.outcome == {"duration": Outcome.TIME_LIMIT, "killed": Outcome.KILLED}.get(cause)


def test_a_stream_that_was_left_is_charged_for_the_time_that_the_model_had():
    run = Trajectory()
    exchange = run.ask(stream=True)
    exchange.tell(on.RequestRead(), SENT, STREAM)
    run.now += 30

    exchange.tell(on.ClientLeft())

    assert (run.state.money.output, len(exchange.done(do.OfferRetry))) == (3001, 1)


def test_the_deadline_is_what_is_left_of_the_duration_and_a_re_ask_does_not_move_it():
    run = Trajectory(f"limits: {{duration: 60s}}\n{BAN}")
    run.ask().tell(on.RequestRead(), *whole(Turn("Hi.")))
    run.now += 45
    exchange = run.ask()

    exchange.tell(on.RequestRead(), *whole(asks(call("delete_db"))))

    assert (exchange.done(do.SetDeadline), len(exchange.done(do.KeepLease))) == ([do.SetDeadline(15, most=3600)], 2)


def test_a_reply_that_beats_the_timer_but_not_the_duration_is_charged_and_grants_nothing():
    run = Trajectory("limits: {duration: 10s}")
    exchange = run.ask()
    exchange.tell(on.RequestRead())
    run.now += 11

    exchange.tell(*whole(asks(call("search"))))

    assert (exchange.ending.outcome, run.state.money.tokens, run.state.calls.granted) == (Outcome.TIME_LIMIT, 120, 0)


def test_of_two_requests_for_the_last_step_one_is_admitted_however_their_decisions_interleave():
    run = Trajectory("limits: {steps: 1}")
    first, second = run.ask(), run.ask()
    decisions = [exchange.tell(on.RequestRead(), until=do.Decide) for exchange in (first, second)]
    # The second decides, loses the race to append, and decides again.
    lost = run.decide(decisions[1].decision, stores=False)

    first.tell(first.result_of(decisions[0]))
    second.tell(second.result_of(decisions[1]))

    assert (type(lost).__name__, first.phase, second.ending.outcome) == ("Admitted", "SENDING", Outcome.STEP_LIMIT)


def test_a_decision_that_is_made_twice_gives_the_same_events():
    run = Trajectory(f"{BAN}\nannounce: true")
    exchange = run.ask()

    def events_of(transaction):
        command.decision(transaction)
        return transaction.events

    for inputs in ([on.RequestRead()], whole(asks(call("delete_db"), call("search")))):
        command = exchange.tell(*inputs, until=(do.Decide, do.Settle))
        assert run.decide(events_of, stores=False) == run.decide(events_of, stores=False) != []
        exchange.tell(exchange.result_of(command))


@pytest.mark.parametrize("was_stored", [True, False])
def test_an_admission_that_may_have_been_stored_is_given_back_and_the_agent_does_not_wait_for_that(was_stored):
    run = Trajectory("limits: {cost: 1}")
    exchange = run.ask()
    admitted = run.decide(exchange.tell(on.RequestRead(), until=do.Decide).decision, stores=was_stored)

    exchange.tell(on.Failed(STORE_DOWN, in_doubt=admitted))

    assert (exchange.ending, exchange.done(do.SendUpstream)) == (STORE_DOWN, [])
    assert [command.in_background for command in exchange.done(do.AddEvents)] == [True]
    assert (run.state.money.steps, run.state.spent_and_held(run.now)) == (0, (0, 0))


def test_a_store_that_fails_before_any_decision_leaves_nothing_to_give_back():
    exchange = Trajectory().ask()
    exchange.tell(on.RequestRead(), until=do.Decide)

    exchange.tell(on.Failed(STORE_DOWN))

    assert (exchange.ending, exchange.done(do.AddEvents)) == (STORE_DOWN, [])


def test_a_reply_whose_judgement_fails_is_still_charged_in_full():
    run = Trajectory()
    exchange = run.ask()
    exchange.tell(on.RequestRead())
    exchange.tell(*whole(Turn("Hi.")), until=do.Settle)
    flaw = Fault(Cause.BAD_REQUEST, "an early message is malformed")

    exchange.tell(on.Failed(flaw))

    assert (exchange.ending, run.state.money.tokens, run.state.money.flights) == (flaw, 120, {})


def held_out():
    """One request holds nearly all of the budget, and another waits."""
    run = Trajectory("limits: {cost: 0.05}", trajectories={"wait": "30s"})
    holder, waiter = run.ask(max_tokens=3000), run.ask(max_tokens=3000)
    holder.tell(on.RequestRead())
    assert waiter.tell(on.RequestRead()) == do.Wait()
    return run, holder, waiter


def test_a_request_waits_for_a_hold_and_goes_once_that_is_settled():
    _, holder, waiter = held_out()
    assert waiter.tell(on.WaitEnded()) == do.Wait()

    holder.tell(*whole(Turn("Hi.")))

    assert isinstance(waiter.tell(on.WaitEnded()), do.SendUpstream)


@pytest.mark.parametrize(("seconds", "queue_is_full"), [(29.9, False), (30, False), (0, True)])
def test_a_wait_ends_in_a_retryable_error_and_never_in_a_stop(seconds, queue_is_full):
    run, _, waiter = held_out()
    # The holder is alive, and renews its lease.
    run.now += seconds
    run.decide(lambda transaction: transaction.add(ev.LeaseRenewed(next(iter(run.state.money.flights)))))

    last = waiter.tell(on.WaitEnded(queue_is_full))

    if seconds == 29.9:
        assert last == do.Wait()
    else:
        assert (waiter.ending.cause, run.state.outcome) == (Cause.BUDGET_HELD, None)


def test_a_client_that_leaves_while_it_waits_costs_nothing():
    run, _, waiter = held_out()

    waiter.tell(on.ClientLeft())

    assert (waiter.ending, run.state.money.steps, run.logged(ev.StepSettled)) == (Abandoned(), 1, [])


def test_a_re_ask_that_fails_is_tried_twice_more_and_then_its_error_is_passed_on():
    run = Trajectory(BAN)
    exchange = run.ask()
    exchange.tell(on.RequestRead(), *whole(asks(call("delete_db"))))

    assert exchange.tell(BROKE) == do.Sleep(0.5)
    assert exchange.tell(on.WaitEnded(), SENT, on.ResponseStarted(429, retry_after=3600)) == do.Sleep(10)
    exchange.tell(on.WaitEnded(), SENT, on.ResponseStarted(503), on.BodyReceived(b"busy"))

    assert exchange.ending == NoReply(on.ResponseStarted(503), b"busy")
    assert (run.state.money.steps, len(run.logged(ev.StepSettled))) == (1, 4)


def test_the_agents_own_request_is_never_retried():
    exchange = Trajectory().ask()

    exchange.tell(on.RequestRead(), BROKE)

    assert (exchange.ending, exchange.done(do.Sleep)) == (BROKE.fault, [])


def test_a_kill_between_two_tries_of_a_re_ask_ends_them():
    run = Trajectory(BAN)
    exchange = run.ask()
    exchange.tell(on.RequestRead(), *whole(asks(call("delete_db"))), BROKE)
    kill(run)

    exchange.tell(on.WaitEnded())

    assert (exchange.ending.outcome, len(exchange.done(do.SendUpstream))) == (Outcome.KILLED, 2)


def wrapping_up():
    run = Trajectory("limits: {steps: 1}\non_limit: wrap_up")
    run.ask().tell(on.RequestRead(), *whole(asks(call("search"))))
    exchange = run.ask()
    assert b"this task is stopped" in exchange.tell(on.RequestRead()).body
    return run, exchange


def test_a_wrap_up_has_a_deadline_of_its_own_and_is_labelled():
    _, exchange = wrapping_up()

    exchange.tell(*whole(Turn("I was stopped.")))

    assert (exchange.done(do.SetDeadline)[-1].seconds, type(exchange.ending)) == (120, WholeReply)
    assert exchange.done(do.Label) == [do.Label(do.Labels(outcome=Outcome.STEP_LIMIT))]


@pytest.mark.parametrize(
    "inputs",
    [[BROKE], [SENT, on.TimerFired()], [SENT, on.ResponseStarted(500), on.BodyReceived(b"")], whole(Turn(""))],
    ids=["unreachable", "too slow", "an error", "no text"],
)
@pytest.mark.parametrize("outcome", [Outcome.STEP_LIMIT, Outcome.KILLED])
def test_if_a_wrap_up_fails_the_agent_gets_the_stop_that_stands(inputs, outcome):
    run, exchange = wrapping_up()
    if outcome is Outcome.KILLED:
        kill(run)

    exchange.tell(*inputs)

    assert (exchange.ending.outcome, run.state.money.flights) == (outcome, {})


def under_review(policy="critique: {}"):
    run = Trajectory(policy)
    exchange = run.ask(stream=True)
    assert exchange.tell(on.RequestRead(), *streamed(Turn("It is 42."))).draft == "It is 42."
    return run, exchange


def test_a_draft_under_review_is_paid_for_and_only_keep_alives_pass():
    run, exchange = under_review()

    assert (run.state.money.tokens, exchange.written) == (120, b"")
    assert exchange.exchange.keep_alive() == b": keep-alive\n\n"

    exchange.tell(on.CriticAnswered(Review("pass")))

    assert (b"It is 4" in exchange.written, exchange.exchange.keep_alive()) == (True, b"")


@pytest.mark.parametrize("happened", [on.TimerFired(), on.CriticAnswered(Review("error", ("too slow",)))])
def test_a_draft_is_not_delivered_after_a_kill_during_its_review(happened):
    run, exchange = under_review("critique: {on_error: deliver}")
    kill(run)

    exchange.tell(happened)

    assert (exchange.ending.outcome, exchange.written) == (Outcome.KILLED, b"")


def test_a_refusal_that_comes_too_late_for_a_streamed_call_fails_the_stream():
    """This sidecar has no tool endpoint, so it holds no call. Another one books a cost to the same trajectory."""
    run = Trajectory("limits: {cost: 1}")
    exchange = run.ask(stream=True, max_tokens=100)
    exchange.tell(on.RequestRead(), SENT, STREAM)
    run.decide(lambda transaction: transaction.add(ev.CallSettled("other", "quote", "f", correction=10**9)))

    exchange.tell(*chunks(asks(call("quote"), call("search"))), on.StreamEnded())

    assert (exchange.ending.cause, b"[DONE]" in exchange.written) == (Cause.UNENFORCEABLE, False)
    assert (run.logged(ev.CallGranted | ev.CallRefused), run.state.money.tokens) == ([], 120)


def test_so_does_a_refusal_in_a_reply_with_several_choices():
    run = Trajectory("limits: {cost: 1}")
    exchange = run.ask(n=2, max_tokens=100, tools=[{"function": {"name": "quote"}}])
    exchange.tell(on.RequestRead())
    run.decide(lambda transaction: transaction.add(ev.CallSettled("other", "quote", "f", correction=10**9)))

    exchange.tell(*whole(asks(call("quote"), call("search"))))

    assert (exchange.ending.cause, run.logged(ev.CallGranted | ev.CallRefused)) == (Cause.UNENFORCEABLE, [])


def test_every_phase_has_its_row_and_can_take_a_failure():
    assert [phase for phase in Phase if on.Failed not in ModelExchange.TRANSITIONS[phase]] == []


def test_an_input_that_cannot_happen_is_an_error_and_not_ignored():
    with pytest.raises(AssertionError, match="StreamEnded cannot happen in the phase SENDING"):
        Trajectory().ask().tell(on.RequestRead(), on.StreamEnded())


@pytest.mark.parametrize(
    ("says", "lower"),
    [
        ("max_tokens is too large: 50000. This model supports at most 16384 completion tokens", 16384),
        ("max_tokens: 50000 > 8192, which is the maximum allowed for claude-3-5-haiku-20241022", 8192),
        ("maxOutputTokens value of 50000 but the supported range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        ('{"code": 400, "message": "`max_tokens` must be less than or equal to `32768`"}', 32768),
        ("maximum context length is 8192 tokens. You requested 50900 (900 in the messages, 50000 in the rest)", 7292),
        ("max_completion_tokens is too high for gpt-4o-2024-08-06", 32000),
        ("max_tokens must be greater than 0 and less than or equal to 8192", 8192),
        ("max_tokens exceeds the limit of 4,096", 4096),
        ("maximum context length is 32768 tokens (7500 of text input, 50000 in the output)", 25268),
        ("max_tokens must be greater than 60000", None),
        ("max_tokens must be greater than thinking.budget_tokens", None),
        ("temperature is out of range", None),
    ],
)
def test_a_refused_cap_is_lowered_to_what_the_error_states(says, lower):
    assert retrying.lower_cap(400, says.encode(), 50_000, input_estimate=2000) == lower
