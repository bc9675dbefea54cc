"""The limits of a policy or a guardrail, as a trajectory's log has them.

They bind its descendants, and its own requests at sidecars whose config lacks that policy or guardrail.
"""

from typing import Any

import msgspec

from runbrake.config.guardrails import Guardrail, GuardrailLimits
from runbrake.config.policy import Limits, Pause, Policy, once_a_policy
from runbrake.core.events import StoredLimits


@once_a_policy
def of(policy: Policy) -> StoredLimits:
    return _stored(policy.as_configured)


def of_a_guardrail(guardrail: Guardrail) -> StoredLimits:
    return _stored(guardrail)


def _stored(owner: Policy | Guardrail) -> StoredLimits:
    settings = vars(owner.limits) | {"shadow": owner.mode == "shadow", "per_turn": owner.scope == "turn"}
    if isinstance(owner, Policy) and owner.pauses:
        settings["pause"] = owner.pause.timeout
    # A key that `StoredLimits` lacks is left out, so it fails no request. tests/core/test_guests.py asks for it.
    return msgspec.convert(settings, StoredLimits)


def as_a_policy(name: str | None, stored: StoredLimits) -> Policy:
    """Return a policy with these limits, and with no other rule."""
    return Policy.model_construct(name=name, **_settings(stored, Limits))


def as_a_guardrail(name: str, stored: StoredLimits) -> Guardrail:
    return Guardrail.model_construct(name=name, **_settings(stored, GuardrailLimits))


def _settings(stored: StoredLimits, kind: type[Limits]) -> dict[str, Any]:
    limits = {key: value for key, value in msgspec.structs.asdict(stored).items() if value is not None}
    mode = "shadow" if limits.pop("shadow") else "enforce"
    scope = "turn" if limits.pop("per_turn") else "conversation"
    settings: dict[str, Any] = {"mode": mode, "scope": scope}
    if "pause" in limits:
        settings |= {"on_limit": "pause", "pause": Pause.model_construct(timeout=limits.pop("pause"))}
    return settings | {"limits": kind.model_construct(**limits)}
