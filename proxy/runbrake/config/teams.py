"""A team's config: policies that are matched before the platform's, and nothing else.

A policy holds no template, path or address, so a team's config reaches no variable or file of the sidecar.
"""

from collections.abc import Iterator, Sequence

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.config.tree import Mistake, Node


def mistakes_in(team: Node, may_be_empty: bool) -> Iterator[Mistake]:
    for key, node in team.entries.items():
        if key == "policies" and isinstance(node.value, str | dict):
            yield Mistake(node.place, "policies: expected a list")
        elif key == "version" and node.value not in ("1", None):
            yield Mistake(node.place, "version: this release reads version 1")
        elif key not in ("policies", "version"):
            yield Mistake(node.place, f"{key!r} is the platform's to set; a team's config holds only `policies`")
    if "policies" not in team.entries and not may_be_empty:
        yield Mistake(team.place, "the key 'policies' is required here")


def policies_beside(platform: Node, team: Node, mistakes: list[Mistake]) -> list[Node]:
    """Return the team's policies. One that takes a name of the platform's is reported, and left out."""
    taken = {policy.text_at("name"): policy.place for policy in platform.items_at("policies")}
    policies = []
    for policy in team.items_at("policies"):
        name = policy.text_at("name")
        if name in taken:
            first = f"{taken[name].file}:{taken[name].line}"
            message = f"the platform has a policy named {name!r}, at {first}; choose another name, and extend that one"
            mistakes.append(Mistake(policy.entries["name"].place, message))
        else:
            policies.append(policy)
    return policies


def carried_over(policies: Sequence[Policy], platform: Config) -> tuple[Policy, ...]:
    """Return a team's policies as they were last built, for a config of the platform that they no longer fit.

    They stay in force, since without them the team's agents would silently lose their limits, or match no policy.
    """
    return tuple(_carried_over(policy, platform) for policy in policies)


def _carried_over(policy: Policy, platform: Config) -> Policy:
    changes: dict[str, object] = {}
    name = policy.name
    while platform.policy_named(name):
        name += " (team)"
    changes["name"] = name
    critique = policy.critique
    if critique and critique.upstream not in platform.model_upstreams:
        changes["critique"] = critique.model_copy(update={"upstream": None})
    return policy.model_copy(update=changes)
