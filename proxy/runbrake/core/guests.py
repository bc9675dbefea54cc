"""The policy for a request whose sidecar has other labels than the one that opened its trajectory.

Such a sidecar is a **guest**. The trajectory's policy still sets the limits. The policy that the guest matches by
itself adds its bans and its approvals, and the guest's spend goes to its own labels.
"""

from runbrake.config.policy import Policy, ToolRule
from runbrake.config.rules import BoundRule
from runbrake.core import stored_limits
from runbrake.core.events import Payer
from runbrake.core.state.status import Status


class GuestPolicy(Policy):
    settings_from: Policy
    """The policy whose settings these are: the trajectory's, or the guest's if its config lacks that."""
    own: Policy
    """The policy that the guest matches by itself."""
    labels: dict[str, str]
    original: Policy | None = None

    @property
    def stands_in_for(self) -> Policy | None:
        return self.original

    def tool(self, name: str) -> ToolRule:
        rule = self.settings_from.tool(name)
        if self.own.tool(name).calls == 0:
            return rule.model_copy(update={"calls": 0})
        return rule

    def bound_rules(self) -> list[BoundRule]:
        rules = self.settings_from.bound_rules()
        if self.own.name == self.settings_from.name:
            return rules
        bans = [rule for rule in self.own.rules if rule.calls == 0]
        approvals = [rule.only_its_approval() for rule in self.own.rules if rule.approve]
        return rules + [BoundRule(rule, is_a_guests=True) for rule in bans + approvals]


def policy_for(status: Status, host: Policy | None, own: Policy, labels: dict[str, str]) -> Policy:
    """Return what to enforce at a guest. `host` is the trajectory's policy, if the guest's config has it."""
    rules = host or own
    if host is None:
        if status.limits is None:
            # An earlier release has opened the trajectory and stored no limits, so it is matched anew.
            return own.enforced
        host = stored_limits.as_a_policy(status.policy, status.limits)

    configured = _combined(host, rules, own, labels, None)
    if host.mode == "enforce" and own.mode == "enforce":
        return configured
    return _combined(host.enforced, rules.enforced, own.enforced, labels, configured)


def _combined(host: Policy, rules: Policy, own: Policy, labels: dict[str, str], original: Policy | None) -> Policy:
    settings = {key: getattr(rules, key) for key in Policy.model_fields}
    settings |= {"name": host.name, "mode": host.mode, "scope": host.scope, "limits": host.limits}
    # Whether those limits pause is the trajectory's own matter too.
    if host.pauses or rules.pauses:
        settings |= {"on_limit": host.on_limit, "pause": host.pause}
    # Whatever asks if a policy has any rule on tools or models must find the guest's bans too.
    settings["tools"] = rules.tools | {key: rule for key, rule in own.tools.items() if rule.calls == 0}
    if rules.models is None:
        settings["models"] = own.models
    return GuestPolicy.model_construct(**settings, settings_from=rules, own=own, labels=labels, original=original)


def own_policy(policy: Policy) -> Policy:
    """Return the policy that the request's sidecar matches by itself, which at a guest is not the trajectory's."""
    if isinstance(policy, GuestPolicy):
        return policy.own
    return policy


def bans(policy: Policy, tool: str) -> bool:
    """Say whether a guest bans a tool. Another sidecar's policy cannot lift that by saying that a call finishes."""
    if not isinstance(policy, GuestPolicy) or policy.own.name == policy.settings_from.name:
        return False
    return policy.own.tool(tool).calls == 0


def payer(policy: Policy) -> Payer | None:
    """Return whose ledger a call under this policy goes to, unless that is the trajectory's own."""
    if isinstance(policy, GuestPolicy):
        return Payer(policy.own.name, policy.labels)
    return None
