"""Lists the settings that a request ends up with, each with who wrote it and where. `runbrake explain` prints them."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from runbrake.config.guardrails import Guardrail
from runbrake.config.load import Loaded, node_at
from runbrake.config.policy import PAUSING_LIMITS, Limits, Pause, Policy
from runbrake.config.tree import Node, Place

_NOT_LISTED = ("name", "extends", "match", "limits", "models", "tools", "rules")


class Setting(NamedTuple):
    name: str
    value: str
    """As the config has it."""
    origin: str
    place: Place | None
    remark: str = ""


class Origins:
    def __init__(self, loaded: Loaded, policy: Policy, labels: Mapping[str, str], headers: Mapping[str, str]) -> None:
        self._config = config = loaded.config
        self._root = root = loaded.root
        self._policy = policy
        self._labels = labels
        self._headers = headers
        trees = {each.name: tree for each, tree in zip(config.policies, root.items_at("policies"), strict=True)}
        self._tree = trees[policy.name]
        self._line: list[tuple[Policy, Node]] = []
        """The policy, and then each that it extends."""
        ancestor: Policy | None = policy
        while ancestor:
            self._line.append((ancestor, trees[ancestor.name]))
            ancestor = config.policy_named(ancestor.extends)
        self._guardrails = [
            (guardrail, tree)
            for guardrail, tree in zip(config.guardrails, root.items_at("guardrails"), strict=True)
            if guardrail.match.fits(labels, headers)
        ]

    def sections(self) -> dict[str, list[Setting]]:
        return {
            "matched": list(self._matched()),
            "limits": [setting for key in Limits.model_fields for setting in self._limit(key)],
            "models": list(self._models()),
            "tools": list(self._tools()),
            "rules": list(self._rules()),
            "shared budgets": list(self._budgets()),
            "other settings": list(self._others()),
        }

    def _matched(self) -> Iterator[Setting]:
        for policy, tree in self._line:
            if policy is self._policy:
                yield Setting("policy", policy.name, "", tree.place, _remark(policy))
            else:
                yield Setting("extends", policy.name, "", tree.place)
        for guardrail, tree in self._guardrails:
            yield Setting("guardrail", guardrail.name, "", tree.place, _remark(guardrail))

    def _limit(self, key: str) -> Iterator[Setting]:
        """List the values of one limit, the one that binds first."""
        found: list[tuple[Policy | Guardrail, Setting]] = []
        for guardrail, tree in self._guardrails:
            if node := tree.entries_at("limits").get(key):
                found.append((guardrail, _of_a_guardrail(key, node, guardrail)))
        own = getattr(self._policy.limits, key)
        if node := self._tree.entries_at("limits").get(key):
            found.append((self._policy, self._of_the_policy(key, node)))
        elif own is not None:
            found.append((self._policy, Setting(key, str(own), "the default", None)))

        found.sort(key=lambda pair: (pair[0].mode == "shadow", getattr(pair[0].limits, key)))
        earlier: list[Policy | Guardrail] = []
        for owner, setting in found:
            # A limit for each turn hides none for the whole conversation.
            is_hidden = any(each.scope in ("conversation", owner.scope) for each in earlier)
            pauses = owner is self._policy and self._policy.pauses and key in PAUSING_LIMITS
            if is_hidden and owner.mode == "enforce":
                yield setting._replace(remark="a tighter one wins")
            else:
                yield setting._replace(remark=_remark(owner, pauses))
            # A limit that pauses is meant to be raised, so a looser guardrail still matters.
            if not pauses:
                earlier.append(owner)

    def _models(self) -> Iterator[Setting]:
        for guardrail, tree in self._guardrails:
            if "models" in tree.entries:
                yield _of_a_guardrail("only", tree.entries["models"], guardrail)
        if "models" in self._tree.entries:
            yield self._of_the_policy("only", self._tree.entries["models"])

    def _tools(self) -> Iterator[Setting]:
        for name, entry in self._tree.entries_at("tools").items():
            yield from self._by_author(name, entry.entries)

    def _rules(self) -> Iterator[Setting]:
        for guardrail, tree in self._guardrails:
            for rule, node in zip(guardrail.rules, tree.items_at("rules"), strict=True):
                yield _of_a_guardrail(rule.name, Node(node.place, _without_its_name(node)), guardrail)
        for rule, node in zip(self._policy.rules, self._tree.items_at("rules"), strict=True):
            yield from self._by_author(rule.name, _without_its_name(node))

    def _budgets(self) -> Iterator[Setting]:
        for (name, budget), node in zip(
            self._config.budgets.items(), self._root.entries_at("budgets").values(), strict=True
        ):
            if not budget.match.fits(self._labels, self._headers):
                continue
            settings = {key: each for key, each in node.entries.items() if key not in ("match", "overrides")}
            override = budget.override_for(self._labels, self._headers)
            if not override:
                yield Setting(name, _flow(Node(node.place, settings)), "budget", node.place)
                continue
            written = node_at(node, ("overrides", budget.overrides.index(override)))
            settings |= {key: each for key, each in written.entries.items() if key != "match"}
            yield Setting(name, _flow(Node(node.place, settings)), "budget, with an override", written.place)

    def _others(self) -> Iterator[Setting]:
        for key, node in self._tree.entries.items():
            if key in _NOT_LISTED:
                continue
            if node.entries:
                yield from self._by_author(key, node.entries)
            else:
                yield self._of_the_policy(key, node)
        yield from self._pause_by_default()

    def _pause_by_default(self) -> Iterator[Setting]:
        """List what `pause` leaves unsaid, if a run can wait for a person."""
        policy = self._policy
        defaults = {}
        if policy.pauses or policy.under(tuple(each for each, _ in self._guardrails)).rulebook.has_approvals:
            defaults["timeout"] = f"{Pause().timeout / 60:g}m"
        if policy.pauses:
            defaults["then"] = Pause().then
        written = self._tree.entries_at("pause")
        unsaid = [f"{key}: {value}" for key, value in defaults.items() if key not in written]
        if unsaid:
            yield Setting("pause", "{" + ", ".join(unsaid) + "}", "the default", None)

    def _by_author(self, name: str, entries: dict[str, Node]) -> Iterator[Setting]:
        """`extends` merges a mapping key by key, so it gets one line for each policy that wrote a part of it."""
        parts: dict[str, dict[str, Node]] = {}
        for key, node in entries.items():
            parts.setdefault(self._author(node), {})[key] = node
        for author, part in parts.items():
            place = next(iter(part.values())).place
            yield Setting(name, _flow(Node(place, part)), author, place, _remark(self._policy))

    def _of_the_policy(self, name: str, node: Node) -> Setting:
        return Setting(name, _flow(node), self._author(node), node.place)

    def _author(self, node: Node) -> str:
        """Name the policy that wrote a value. Those that inherit it share the very node."""
        author = next(policy for policy, tree in reversed(self._line) if _holds(tree, node))
        if author is self._policy:
            return f"policy {author.name}"
        return f"policy {author.name}, inherited"


def _holds(tree: Node, node: Node) -> bool:
    return tree is node or any(_holds(each, node) for each in (*tree.entries.values(), *tree.items))


def _of_a_guardrail(name: str, node: Node, guardrail: Guardrail) -> Setting:
    return Setting(name, _flow(node), f"guardrail {guardrail.name}", node.place, _remark(guardrail))


def _without_its_name(rule: Node) -> dict[str, Node]:
    return {key: node for key, node in rule.entries.items() if key != "name"}


def _remark(owner: Policy | Guardrail, pauses: bool = False) -> str:
    remarks = []
    if pauses:
        remarks.append("pauses")
    if owner.mode == "shadow":
        remarks.append("shadow mode")
    if owner.scope == "turn":
        remarks.append("each turn")
    return ", ".join(remarks)


def _flow(node: Node) -> str:
    """Write a value on one line, in YAML's flow style."""
    if isinstance(node.value, dict):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(each)}" for key, each in node.value.items()) + "}"
    if isinstance(node.value, list):
        return "[" + ", ".join(map(_flow, node.value)) + "]"
    return _scalar(node.value or "")


def _scalar(text: str) -> str:
    if re.fullmatch(r"[\w$][\w$%./ -]*", text):
        return text
    return json.dumps(text, ensure_ascii=False)
