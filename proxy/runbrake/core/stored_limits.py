"""A policy's limits as a trajectory's log has them. They bind at sidecars whose config lacks that policy."""

from msgspec.structs import asdict

from runbrake.config.policy import Limits, Policy
from runbrake.core.events import StoredLimits


def of(policy: Policy) -> StoredLimits:
    configured = policy.as_configured
    return StoredLimits(**vars(configured.limits), shadow=configured.mode == "shadow")


def as_a_policy(name: str | None, stored: StoredLimits) -> Policy:
    """Return a policy with these limits, and with no other rule."""
    limits = {key: value for key, value in asdict(stored).items() if value is not None}
    mode = "shadow" if limits.pop("shadow") else "enforce"
    return Policy.model_construct(name=name, mode=mode, limits=Limits.model_construct(**limits))
