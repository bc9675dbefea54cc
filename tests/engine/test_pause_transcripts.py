"""The clocks and the races of a wait for a person, as transcripts."""

import pytest
from msgspec.structs import replace

from runbrake.core import decisions, idle
from runbrake.core import events as ev
from runbrake.core.faults import Fault
from runbrake.core.records import CODEC, Codec
from runbrake.core.types import Outcome
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.endings import Abandoned, Forward, Refused, WholeReply
from tests.engine.test_model_transcripts import SENT, whole
from tests.support.engine import Trajectory
from tests.support.provider import Turn, asks, call

ASK = "rules: [{name: ask, tool: [quote], approve: true}]"
WOKEN = on.WaitEnded()


def grant(run, **amounts):
    granted = ev.LimitsGranted(ev.Amounts(**amounts))
    run.decide(lambda transaction: decisions.grant(transaction, granted, run.config.policies[0], None))


def approve(run):
    run.decide(lambda transaction: decisions.approve(transaction, None, "", ""))


def test_a_waiting_request_holds_no_money_and_looking_again_stores_nothing():
    run = Trajectory(f"limits: {{cost: 1}}\n{ASK}")
    exchange = run.ask()

    wait = exchange.tell(on.RequestRead(), *whole(asks(call("quote"))))
    stored = len(run.events)
    run.now += 60

    assert (wait.seconds, exchange.tell(WOKEN).seconds, exchange.phase) == (1500, 1440, "PAUSED")
    assert (run.state.spent_and_held(run.now)[1], len(run.events)) == (0, stored)
    assert (exchange.done(do.SetDeadline)[-1].seconds, len(exchange.done(do.DropLease))) == (None, 2)


def test_the_duration_stands_still_during_a_wait_and_a_re_ask_gets_what_is_left():
    run = Trajectory(f"limits: {{duration: 60s}}\n{ASK}")
    exchange = run.ask()
    exchange.tell(on.RequestRead())
    run.now += 20
    exchange.tell(*whole(asks(call("quote"))))
    run.now += 1500

    assert isinstance(exchange.tell(WOKEN), do.SendUpstream)
    assert exchange.done(do.SetDeadline)[-1].seconds == 40


def test_a_duration_that_pauses_cuts_no_call_and_a_grant_adds_to_it_from_the_pause():
    run = Trajectory("on_limit: pause\nlimits: {duration: 10s}")
    first = run.ask()
    first.tell(on.RequestRead())
    run.now += 12
    first.tell(*whole(asks(call("quote"))))
    assert (first.done(do.SetDeadline), type(first.ending)) == ([do.SetDeadline(3600)], WholeReply)
    assert isinstance(run.call().tell(on.RequestRead()).ending, Forward)

    second, unasked_call = run.ask(), run.call("other")
    assert {type(each.tell(on.RequestRead())) for each in (second, unasked_call)} == {do.AwaitPerson}
    run.now += 1000
    grant(run, duration=2)
    assert isinstance(second.tell(WOKEN), do.AwaitPerson)
    grant(run, duration=1)

    assert isinstance(second.tell(WOKEN), do.SendUpstream)
    assert (isinstance(unasked_call.tell(WOKEN).ending, Forward), len(run.logged(ev.Paused))) == (True, 1)


def test_an_open_question_does_not_stop_the_clock_of_a_run_that_works_on():
    run = Trajectory(f"limits: {{duration: 100s}}\n{ASK}")
    run.call().tell(on.RequestRead(), on.ClientLeft())

    for gap in (1000, 30, 30):
        run.now += gap
        run.ask().tell(on.RequestRead(), *whole(Turn("Hi.")))

    assert run.state.clock.seconds(run.now) == 60 + 30 + 30
    assert run.ask().tell(on.RequestRead()).ending.outcome is Outcome.TIME_LIMIT


def test_what_a_pause_lacks_is_enough_beside_a_wrap_up():
    run = Trajectory("on_limit: pause\nlimits: {cost: 0.001, output_tokens: 200}\npause: {then: wrap_up}")
    run.decide(lambda transaction: transaction.add(ev.StepAdmitted("earlier", "m")))
    exchange = run.ask()
    exchange.tell(on.RequestRead())

    grant(run, cost=run.state.waits.short_by)

    assert isinstance(exchange.tell(WOKEN), do.SendUpstream)


def test_an_answer_whose_client_times_out_during_its_review_is_kept():
    run = Trajectory("on_limit: pause\nlimits: {steps: 0}\ncritique: {}")
    exchange = run.ask()
    exchange.tell(on.RequestRead())
    grant(run, steps=5)
    exchange.tell(WOKEN, *whole(Turn("Done.")), on.ClientLeft())

    assert isinstance(run.ask().tell(on.RequestRead()), do.AskCritic)


def test_a_guardrails_duration_runs_on_and_ends_the_wait():
    run = Trajectory(ASK, guardrails=[{"name": "platform", "limits": {"duration": "60s"}}])
    guarded = run.config.policies[0].under(run.config.guardrails)
    run.environment = replace(run.environment, policy_for=lambda _: guarded)
    exchange = run.call()

    assert exchange.tell(on.RequestRead()).seconds == 60
    run.now += 60

    assert (exchange.tell(WOKEN).ending.guardrail, run.state.waits.pending) == ("platform", {})


def test_an_approval_that_comes_after_the_timeout_is_too_late_even_if_nobody_has_recorded_that():
    run = Trajectory(ASK)
    exchange = run.call()
    exchange.tell(on.RequestRead())
    run.now += 1500

    with pytest.raises(Fault, match="its time ran out"):
        approve(run)
    assert isinstance(exchange.tell(WOKEN).ending, Refused)


def test_an_approval_that_no_client_has_come_for_expires():
    run = Trajectory(ASK)
    run.call().tell(on.RequestRead(), on.ClientLeft())
    approve(run)
    run.now += 1500 + 3600

    assert isinstance(run.call().tell(on.RequestRead()), do.AwaitPerson)


def test_a_client_that_leaves_as_the_approval_comes_does_not_use_it_up():
    run = Trajectory(ASK)
    exchange = run.ask()
    exchange.tell(on.RequestRead(), *whole(asks(call("quote"))))
    approve(run)
    exchange.tell(WOKEN, until=(do.Decide,))

    assert exchange.tell(on.ClientLeft()).ending == Abandoned()
    assert isinstance(run.ask().tell(on.RequestRead()).ending, WholeReply)
    assert (len(run.logged(ev.StepAdmitted)), len(run.logged(ev.CallGranted))) == (1, 1)


def test_a_smaller_request_does_not_get_past_a_pause_and_a_loop_still_stops():
    run = Trajectory("on_limit: pause\nlimits: {cost: 0.01}\nloops: {identical: {stop_at: 2}}")
    in_flight = run.ask(max_tokens=100)
    in_flight.tell(on.RequestRead())
    large, small = run.ask(max_tokens=10_000), run.ask(max_tokens=16)
    large.tell(on.RequestRead())

    assert isinstance(small.tell(on.RequestRead()), do.AwaitPerson)
    in_flight.tell(*whole(asks(call("quote"), call("quote"))))
    assert {each.tell(WOKEN).ending.outcome for each in (large, small)} == {Outcome.REPEATED_CALL}


def test_a_new_message_of_a_chat_ends_the_last_turns_pause():
    run = Trajectory("on_limit: pause\nscope: turn\nlimits: {steps: 1}\ntools: {quote: {calls: 0}}")
    run.ask().tell(on.RequestRead(), *whole(asks(call("quote"))), on.ClientLeft())
    assert run.state.is_paused

    later = run.ask(messages=[{"role": "user", "content": "Hello"}, {"role": "user", "content": "Never mind."}])

    assert (isinstance(later.tell(on.RequestRead()), do.SendUpstream), run.state.is_paused) == (True, False)


def test_a_call_outlasts_its_client_only_after_a_wait_and_once_it_has_left():
    run = Trajectory("on_limit: pause\nlimits: {steps: 1}")
    plain = run.ask()
    plain.tell(on.RequestRead())
    plain.exchange.handle(SENT)
    assert not plain.exchange.outlasts_its_client
    plain.tell(*whole(Turn("Hi."))[1:])

    waited = run.ask()
    waited.tell(on.RequestRead())
    grant(run, steps=1)
    waited.tell(WOKEN)
    assert not waited.exchange.outlasts_its_client
    waited.exchange.handle(SENT)
    assert waited.exchange.outlasts_its_client


def test_a_release_that_knows_none_of_these_events_still_reads_the_log():
    run = Trajectory(f"on_limit: pause\nlimits: {{steps: 1}}\n{ASK}")
    exchange = run.ask()
    exchange.tell(on.RequestRead(), *whole(asks(call("quote"))))
    run.now += 1500
    exchange.tell(WOKEN)
    grant(run, steps=1)
    run.decide(lambda transaction: idle.close(transaction, 900))
    older = Codec([kind for kind in ev.EVENT_TYPES if not kind.skippable])

    record = older.decode(CODEC.encode(0, run.events, ""))

    assert {ev.ApprovalAsked, ev.CallDenied, ev.Paused, ev.LimitsGranted} <= set(map(type, run.events))
    assert (record.format, [type(event) for event in record.events]) == (
        1,
        [ev.Opened, ev.StepAdmitted, ev.StepSettled],
    )
