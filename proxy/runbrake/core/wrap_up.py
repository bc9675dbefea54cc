"""`on_limit: wrap_up`: the stop stands, and the model gets one last step to say how far it came."""

from runbrake.config.policy import Policy
from runbrake.core.state import State
from runbrake.core.types import Outcome

SECONDS = 120
"""How long that step may take. It may start after `duration` has passed."""
_NEVER_AFTER = (Outcome.KILLED, Outcome.CRITIQUE_FAILED)


def is_on(policy: Policy) -> bool:
    return policy.wraps_up and policy.edit_history


def is_due(policy: Policy, state: State) -> bool:
    stop = state.status.final_stop
    if not is_on(policy) or state.gate.wrapped_up or stop is None or stop.outcome in _NEVER_AFTER or stop.guardrail:
        return False
    # A wrap-up is not judged, so after a draft that the critic has not passed it would get round the gate.
    critique = state.gate.critique
    return critique is None or critique.verdict == "pass"
