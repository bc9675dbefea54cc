"""The decision on a request to a provider that runbrake cannot meter. It passes only if no limit depends on it."""

from functools import partial
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import freezes, guardrails, pauses, trees
from runbrake.core.accounting import ceilings
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import ancestor_stop, duration, registry, shadow
from runbrake.core.transaction import Transaction
from runbrake.engine.exchange import Environment


class UnmeteredRequest(NamedTuple):
    what: str
    """How an error describes it."""
    is_a_step: bool
    """A model answers it, so it would also get round the limits that are not about money."""
    is_exempt: bool
    """The operator has listed its route under the upstream's `unmetered`."""
    instead: str = ""
    """What the agent could use in its place."""


def admit(transaction: Transaction, environment: Environment, request: UnmeteredRequest) -> Stopped | Fault | None:
    """Return the trajectory's stop or pause, if any. Raise a Fault if the request would get round a limit."""
    policy = environment.policy_for(transaction.state)
    trees.join(transaction)
    # Such a request opens no trajectory, so without one there is nothing to record in, and no stop of its own.
    if not transaction.state.status.policy:
        _check_enforceable(transaction, policy, request)
        frozen = freezes.stop_for(transaction.freezes, [environment.labels], transaction.now)
        return frozen or ancestor_stop.check(transaction)
    return shadow.decide(transaction, policy, partial(_admit_under, request=request)).enforced


def _admit_under(transaction: Transaction, policy: Policy, request: UnmeteredRequest) -> Stopped | Fault | None:
    _check_enforceable(transaction, policy, request)
    stop = registry.check_other_request(transaction, policy) or duration.check_pausing(transaction, policy)
    if not stop:
        return None
    result = pauses.pause_or_stop(transaction, policy, stop)
    if isinstance(result, Stopped):
        return result
    # The fault is not raised, since the pause must be stored.
    return Fault(Cause.CANNOT_WAIT, "the trajectory is paused, and only a request that runbrake meters can wait")


def _check_enforceable(transaction: Transaction, policy: Policy, request: UnmeteredRequest) -> None:
    if request.is_exempt:
        return
    guardrail = _guardrail_against(transaction, policy, request)
    if (
        guardrail
        or ceilings.caps_cost(policy, transaction)
        or (request.is_a_step and _binds_steps(transaction, policy))
    ):
        sentences = (
            f"runbrake cannot meter {request.what}, so a limit or a budget would not hold",
            request.instead,
            "To let it pass uncounted, list the route under this upstream's `unmetered`",
        )
        problem = ". ".join(filter(None, sentences))
        raise Fault(Cause.UNENFORCEABLE, guardrails.under(guardrail, problem), guardrail)


def _guardrail_against(transaction: Transaction, policy: Policy, request: UnmeteredRequest) -> str:
    """Return the name of a guardrail that the request would get round, if there is one."""
    if request.is_a_step:
        for guardrail in guardrails.acting(transaction, policy):
            if guardrail.limits.bind_steps or guardrail.limits_calls or guardrail.models is not None:
                return guardrail.name
    return ceilings.guardrail_on_cost(policy, transaction)


def _binds_steps(transaction: Transaction, policy: Policy) -> bool:
    if any(ancestor.tokens is not None or ancestor.duration is not None for ancestor in transaction.ancestry.binding):
        return True
    return policy.limits.bind_steps or registry.guards_replies(policy, transaction.levels) or policy.models is not None
