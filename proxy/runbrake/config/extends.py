"""`extends`: a policy starts from another's settings, and overrides them key by key."""

from runbrake.config.tree import Mistake, Node
from runbrake.config.values import suggestion

_NOT_INHERITED = ("name", "match", "extends")


def resolve(policies: list[Node], mistakes: list[Mistake]) -> list[Node]:
    named: dict[str, Node] = {}
    for policy in policies:
        name = policy.text_at("name")
        if name and (first := named.setdefault(name, policy)) is not policy:
            message = f"a policy named {name!r} is already defined at {first.place.file}:{first.place.line}"
            mistakes.append(Mistake(policy.entries["name"].place, message))
    return [_with_ancestors(policy, named, mistakes) for policy in policies]


def _with_ancestors(policy: Node, named: dict[str, Node], mistakes: list[Mistake]) -> Node:
    merged, child, seen = policy, policy, {policy.text_at("name")}
    while name := child.text_at("extends"):
        place = child.entries["extends"].place
        if name not in named:
            mistakes.append(Mistake(place, f"extends: no policy is named {name!r}; {suggestion(name, list(named))}"))
            break
        if name in seen:
            mistakes.append(Mistake(place, f"extends: {name!r} leads back to this policy"))
            break
        seen.add(name)
        child = named[name]
        inherited = {key: node for key, node in child.entries.items() if key not in _NOT_INHERITED}
        merged = _overlay(merged, Node(child.place, inherited))
    return merged


def _overlay(own: Node, inherited: Node) -> Node:
    """The policy's own keys come first, so its own globs are tried before inherited ones."""
    if not isinstance(own.value, dict) or not isinstance(inherited.value, dict):
        return own
    entries = dict(own.value)
    for key, node in inherited.value.items():
        entries[key] = _overlay(entries[key], node) if key in entries else node
    return Node(own.place, entries)
