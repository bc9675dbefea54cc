"""The limits that stop a whole trajectory."""

from runbrake import money
from runbrake.config.policy import Limits
from runbrake.core.events import Stopped
from runbrake.core.state import Draft, State
from runbrake.core.terms import Outcome


def time_left(limits: Limits, state: State, now: float) -> float | None:
    return None if limits.duration is None else state.opened_at + limits.duration - now


def out_of_time(limits: Limits, state: State, now: float) -> Stopped:
    assert limits.duration is not None
    used = round(max(now - state.opened_at, limits.duration), 3)
    return Stopped(Outcome.TIME_LIMIT, limits.duration, used, f"it has run for {used:g} s of {limits.duration:g} s")


def for_any_request(limits: Limits, state: State, now: float) -> Stopped | None:
    if state.stop:
        return state.stop
    left = time_left(limits, state, now)
    return out_of_time(limits, state, now) if left is not None and left <= 0 else None


def for_a_model_call(limits: Limits, state: State, is_step: bool) -> Stopped | None:
    if is_step and limits.steps is not None and state.steps >= limits.steps:
        reason = f"it has used {state.steps} of {limits.steps} steps and needs another"
        return Stopped(Outcome.STEP_LIMIT, limits.steps, state.steps, reason)
    if limits.tokens is not None and state.tokens >= limits.tokens:
        reason = f"it has used {state.tokens} of {limits.tokens} tokens"
        return Stopped(Outcome.TOKEN_LIMIT, limits.tokens, state.tokens, reason)
    if limits.cost is not None and state.cost >= limits.cost:
        limit, used = money.text(limits.cost), money.text(state.cost)
        return Stopped(Outcome.COST_LIMIT, limit, used, f"it has spent {used} of {limit}")
    return None


def for_a_refusal(limits: Limits, state: State, tool: str) -> Stopped | None:
    if state.refusals < limits.refusals:
        return None
    reason = f"it asked for a call of {tool!r} that is refused, after {state.refusals} of {limits.refusals} refusals"
    return Stopped(Outcome.REFUSAL_LIMIT, limits.refusals, state.refusals, reason)


def stop(draft: Draft, stopped: Stopped) -> Stopped:
    """Records a stop. The first one stands."""
    if draft.state.stop:
        return draft.state.stop
    draft.add(stopped)
    return stopped
