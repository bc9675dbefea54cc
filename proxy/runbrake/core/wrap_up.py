"""`on_limit: wrap_up`: the stop stands, and the model gets one last step to say how far it came."""

from runbrake.config.policy import Policy
from runbrake.core.state import State
from runbrake.core.types import Outcome

SECONDS = 120
"""For that step, which may start after `duration` has passed."""
_NEVER_AFTER = (Outcome.KILLED, Outcome.CRITIQUE_FAILED)


def is_on(policy: Policy) -> bool:
    return policy.on_limit == "wrap_up" and policy.edit_history


def is_due(policy: Policy, state: State) -> bool:
    stop = state.final_stop
    is_doubted = state.critique is not None and state.critique.verdict != "pass"  # a wrap-up would get round the gate
    return (
        is_on(policy) and not (state.wrapped_up or is_doubted) and stop is not None and stop.outcome not in _NEVER_AFTER
    )
