"""Which guardrails bind a request, and how each stands.

A guardrail is never merged into the policy. Each rule asks the guardrails first, with their own counts, and then the
policy. So a stop knows whose limit it was, and nothing that raises a policy's limit can reach a guardrail's.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.guardrails import Guardrail, GuardrailLimits
from runbrake.config.policy import Policy
from runbrake.core import stored_limits
from runbrake.core.events import GuardrailsChanged, GuardrailTurnStarted, Stopped
from runbrake.core.state import State
from runbrake.core.state.guarding import Counts
from runbrake.core.transaction import Transaction


class Bound(NamedTuple):
    """One guardrail's limits, and what counts against them."""

    name: str
    limits: GuardrailLimits
    counts: Counts


def matching(
    configured: Sequence[Guardrail], state: State, labels: Mapping[str, str], headers: Mapping[str, str]
) -> tuple[Guardrail, ...]:
    """Return the guardrails that a request matches, and those of its trajectory."""
    stored = state.guarding.stored
    opener = state.status.labels if state.status.policy else labels
    is_a_guest = opener != labels

    def applies(guardrail: Guardrail) -> bool:
        if guardrail.match.fits(labels, headers):
            return True
        # An agent does not leave a guardrail by dropping a header, or by going through another sidecar.
        if guardrail.name in stored:
            return guardrail.match.fits_labels(opener)
        return is_a_guest and guardrail.match.fits(opener, headers)

    found = list(filter(applies, configured))
    if _keeps_what_is_stored(state, labels):
        known = {guardrail.name for guardrail in configured}
        found += [stored_limits.as_a_guardrail(name, limits) for name, limits in stored.items() if name not in known]
    return tuple(found)


def _keeps_what_is_stored(state: State, labels: Mapping[str, str]) -> bool:
    """A guest's config may lack the opener's guardrails. But once a run has been idle, the opener may well be gone."""
    return state.status.labels != labels and not state.closed


def changes(state: State, policy: Policy, labels: Mapping[str, str]) -> GuardrailsChanged | None:
    """Return the event that brings the log's guardrails up to date, unless they are. Children read them there."""
    stored = state.guarding.stored
    if not policy.guardrails and not stored:
        return None
    opener = state.status.labels
    is_a_guest = state.status.policy is not None and opener != labels
    own = [each for each in policy.guardrails if not is_a_guest or each.match.fits_labels(opener)]
    current = {guardrail.name: stored_limits.of_a_guardrail(guardrail) for guardrail in own}
    if _keeps_what_is_stored(state, labels):
        current |= stored
    if current == stored:
        return None
    return GuardrailsChanged(current)


def acting(transaction: Transaction, policy: Policy) -> Sequence[Guardrail]:
    """Return the guardrails that a decision obeys. Those in shadow mode act only in shadow mode's trial."""
    if transaction.enforces_shadow:
        return policy.guardrails
    return policy.enforced_guardrails


def bounds(transaction: Transaction, policy: Policy, *keys: str) -> Sequence[Bound]:
    """Return how each acting guardrail stands that sets one of these limits."""
    if not policy.guardrails:
        return ()
    state = transaction.state
    # Adding up the money is the dear part, and only the ceilings read it.
    spend_at = transaction.now if "cost" in keys or "tokens" in keys else None
    found = []
    for guardrail in acting(transaction, policy):
        if any(getattr(guardrail.limits, key) is not None for key in keys):
            counts = state.guarding.counts(state, guardrail.scope == "turn", spend_at)
            found.append(Bound(guardrail.name, guardrail.limits, counts))
    return found


def under(name: str, reason: str) -> str:
    """Add a guardrail's name to the reason for a stop or a refusal. Without a name, the reason is the policy's."""
    if not name:
        return reason
    return f"under the guardrail {name!r}, {reason}"


def owed_to(name: str, stop: Stopped) -> Stopped:
    """Mark a stop as one that this guardrail has caused, if there is a name."""
    if not name:
        return stop
    return replace(stop, reason=under(name, stop.reason), guardrail=name)


def start_turn(transaction: Transaction, policy: Policy) -> None:
    """Start the counts afresh of the guardrails with `scope: turn`, and lift a stop that one of them has caused."""
    per_turn = [guardrail.name for guardrail in policy.guardrails if guardrail.scope == "turn"]
    if not per_turn:
        return
    stop = transaction.state.status.final_stop
    transaction.add(GuardrailTurnStarted(lifts_the_stop=stop is not None and stop.guardrail in per_turn))
