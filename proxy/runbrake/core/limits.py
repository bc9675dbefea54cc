"""The limits that stop a whole trajectory."""

from runbrake.config.policy import Limits
from runbrake.core.events import Lifted, Stopped
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def time_left(limits: Limits, state: State, now: float) -> float | None:
    return None if limits.duration is None else state.opened_at + limits.duration - now


def out_of_time(limits: Limits, state: State, now: float) -> Stopped:
    assert limits.duration is not None
    used = round(max(now - state.opened_at, limits.duration), 3)
    return Stopped(Outcome.TIME_LIMIT, limits.duration, used, f"it has run for {used:g} s of {limits.duration:g} s")


def for_any_request(limits: Limits, state: State, now: float) -> Stopped | None:
    if state.final_stop:
        return state.final_stop
    left = time_left(limits, state, now)
    return out_of_time(limits, state, now) if left is not None and left <= 0 else None


def for_a_step(limits: Limits, state: State) -> Stopped | None:
    if limits.steps is None or state.steps < limits.steps + state.extra_steps:
        return None
    reason = f"it has used {state.steps} of {limits.steps} steps and needs another"
    return Stopped(Outcome.STEP_LIMIT, limits.steps, state.steps, reason)


def for_a_refusal(limits: Limits, state: State, tool: str) -> Stopped | None:
    if state.refusals < limits.refusals:
        return None
    reason = f"it asked for a call of {tool!r} that is refused, after {state.refusals} of {limits.refusals} refusals"
    return Stopped(Outcome.REFUSAL_LIMIT, limits.refusals, state.refusals, reason)


def stop(transaction: Transaction, stopped: Stopped) -> Stopped:
    """Records a stop. The first one stands, unless it is one that lifts by itself."""
    if transaction.state.final_stop:
        return transaction.state.final_stop
    if not transaction.state.stop or transaction.state.stop.until != stopped.until:
        transaction.add(stopped)
    return stopped


def kill(transaction: Transaction, note: str) -> None:
    """It replaces any other stop, since nothing but `resume` may lift it."""
    if transaction.state.outcome is not Outcome.KILLED:
        transaction.add(Stopped(Outcome.KILLED, 0, 0, f"an operator stopped it{f': {note}' if note else ''}"))


def lift(transaction: Transaction) -> None:
    if transaction.state.stop and not transaction.state.final_stop:
        transaction.add(Lifted())
