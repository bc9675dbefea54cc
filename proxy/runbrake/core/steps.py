"""Admits a model call."""

from collections.abc import Collection

from runbrake.config.policy import Policy
from runbrake.core import calls, limits
from runbrake.core.events import GrantsReleased, ResultsSeen, StepAdmitted, Stopped
from runbrake.core.state import Draft


def admit(draft: Draft, policy: Policy, step: StepAdmitted) -> Stopped | None:
    stop = limits.for_any_request(policy.limits, draft.state, draft.now)
    if stop := stop or limits.for_a_model_call(policy.limits, draft.state, step.is_step):
        return limits.stop(draft, stop)
    draft.add(step)
    return None


def reconcile_grants(draft: Draft, request: str, results: Collection[str]) -> None:
    """Learns from a request what became of earlier grants.

    `results` are the call ids that its last turn answers: those calls have run, and can no longer be claimed. If the
    request was sent before, its reply was lost, and the calls in that reply never ran.
    """
    waiting = [(key, grant.event) for key, grant in draft.state.grants.items() if grant.status == "waiting"]
    lost = [key for key, granted in waiting if granted.request == request]
    ids = {calls.call_key(call_id) for call_id in results}
    ran = [key for key, granted in waiting if key not in lost and ids and granted.call_id in (*ids, "")]
    if lost:
        draft.add(GrantsReleased(lost))
    if ran:
        draft.add(ResultsSeen(ran))
