"""What runbrake says of a trajectory to people: in a stop, in the log and in the API."""

from runbrake import money
from runbrake.core.events import Stopped
from runbrake.core.state import State

MAX_LISTED = 10


def ending(trajectory: str, state: State, stop: Stopped | None) -> dict[str, object]:
    return {
        "trajectory": trajectory,
        "outcome": stop.outcome if stop else state.outcome,
        "policy": state.status.policy,
        "limit": stop.limit if stop else None,
        "used": stop.used if stop else None,
        "tried": [
            {"tool": name, "calls": use.calls, "refused": use.refused} for name, use in state.calls.tools.items()
        ],
    } | ({"reasons": list(stop.reasons)} if stop and stop.reasons else {})


def stop_message(trajectory: str, state: State, stop: Stopped) -> str:
    tried = [
        f"{name if name.isprintable() else ascii(name)} ({use.calls} run, {use.refused} refused)"
        for name, use in list(state.calls.tools.items())[:MAX_LISTED]
    ]
    reasons = f": {'; '.join(each.rstrip('.') for each in stop.reasons)}" if stop.reasons else ""
    more = f" and {len(state.calls.tools) - MAX_LISTED} more" if len(state.calls.tools) > MAX_LISTED else ""
    return (
        f"[runbrake] {stop.outcome}: policy {state.status.policy!r} stopped trajectory {trajectory!r}: "
        f"{stop.reason}{reasons}. Tools tried: {', '.join(tried) or 'none'}{more}."
    )


def totals(state: State) -> dict[str, object]:
    used = state.totals()
    return {
        "steps": used.steps,
        "tokens": {"input": used.input, "output": used.output},
        "cost": money.text(used.cost),
    }
