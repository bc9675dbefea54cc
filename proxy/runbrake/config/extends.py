"""Resolves `extends`: a policy starts from another's settings, and overrides them key by key.

This works on the YAML tree, so an inherited setting keeps its line. `bans` then sees to it that no ban is lost.
"""

from runbrake.config.tree import Mistake, Node
from runbrake.config.values import suggestion

_NOT_INHERITED = ("name", "match", "extends")


def resolve(policies: list[Node], mistakes: list[Mistake]) -> list[Node]:
    """Return each policy with its ancestors' settings merged in. Mistakes are added to `mistakes`."""
    named = by_name(policies, "policy", mistakes)
    return [_with_ancestors(policy, named, mistakes) for policy in policies]


def by_name(nodes: list[Node], kind: str, mistakes: list[Mistake]) -> dict[str, Node]:
    """Return policies or guardrails by their names, and report a name that is taken."""
    named: dict[str, Node] = {}
    for node in nodes:
        name = node.text_at("name")
        if not name:
            continue
        first = named.setdefault(name, node)
        if first is not node:
            message = f"a {kind} named {name!r} is already defined at {first.place.file}:{first.place.line}"
            mistakes.append(Mistake(node.entries["name"].place, message))
    return named


def _with_ancestors(policy: Node, named: dict[str, Node], mistakes: list[Mistake]) -> Node:
    merged = policy
    current = policy
    seen = {policy.text_at("name")}
    while name := current.text_at("extends"):
        place = current.entries["extends"].place
        if name not in named:
            mistakes.append(Mistake(place, f"extends: no policy is named {name!r}; {suggestion(name, list(named))}"))
            break
        if name in seen:
            mistakes.append(Mistake(place, f"extends: {name!r} leads back to this policy"))
            break
        seen.add(name)
        current = named[name]
        inherited = {key: node for key, node in current.entries.items() if key not in _NOT_INHERITED}
        merged = _overlay(merged, Node(current.place, inherited))
    return merged


def _overlay(own: Node, inherited: Node) -> Node:
    """Merge two mappings. The policy's own keys come first, so its own globs are tried before inherited ones."""
    if not isinstance(own.value, dict) or not isinstance(inherited.value, dict):
        return own
    entries = dict(own.value)
    for key, node in inherited.value.items():
        if key == "rules" and key in entries and isinstance(node.value, list):
            entries[key] = _overlay_by_name(entries[key], node)
        elif key in entries:
            entries[key] = _overlay(entries[key], node)
        else:
            entries[key] = node
    return Node(own.place, entries)


def _overlay_by_name(own: Node, inherited: Node) -> Node:
    """Merge two lists of rules. A rule with an inherited name overrides that one key by key."""
    if not isinstance(own.value, list):
        return own
    left = {rule.text_at("name"): rule for rule in inherited.items}
    merged = []
    for rule in own.items:
        namesake = left.pop(rule.text_at("name"), None)
        merged.append(_overlay(rule, namesake) if namesake else rule)
    return Node(own.place, [*merged, *left.values()])
