"""A policy's limits as a trajectory's log has them.

They bind its descendants, and its own requests at sidecars whose config lacks that policy.
"""

import msgspec

from runbrake.config.policy import Limits, Policy
from runbrake.core.events import StoredLimits


def of(policy: Policy) -> StoredLimits:
    configured = policy.as_configured
    settings = vars(configured.limits) | {"shadow": configured.mode == "shadow", "per_turn": configured.scope == "turn"}
    # A key that `StoredLimits` lacks is left out, so it fails no request. tests/core/test_guests.py asks for it.
    return msgspec.convert(settings, StoredLimits)


def as_a_policy(name: str | None, stored: StoredLimits) -> Policy:
    """Return a policy with these limits, and with no other rule."""
    limits = {key: value for key, value in msgspec.structs.asdict(stored).items() if value is not None}
    mode = "shadow" if limits.pop("shadow") else "enforce"
    scope = "turn" if limits.pop("per_turn") else "conversation"
    return Policy.model_construct(name=name, mode=mode, scope=scope, limits=Limits.model_construct(**limits))
