"""Keeps a ban (`calls: 0`) in force in the policies that extend the one that wrote it.

`extends` merges the `tools` of a policy and its ancestors into one table, and only one entry of that table applies to
a tool. So a child's `"*"`, or its `delete_db: {price: 1}`, would hide an ancestor's `"delete_*": {calls: 0}`. No order
of the table can prevent that for globs that overlap in part, so such a policy remembers its ancestors, and asks them
about each tool that a ban matches.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from runbrake.config import globs
from runbrake.config.policy import Policy, ToolRule
from runbrake.config.schema import Config
from runbrake.config.tree import Node


class Generation(NamedTuple):
    """One policy in a chain of `extends`."""

    policy: Policy
    """The policy, with its ancestors' settings merged in."""
    written: tuple[str, ...]
    """The keys in `tools` under which this policy itself wrote `calls`."""

    def bans_on(self, tool: str) -> list[str]:
        """List the bans that this policy wrote and that match a tool."""
        return [key for key in self.written if self.policy.tools[key].calls == 0 and globs.matches(key, tool)]

    def lift_of(self, ban: str, tool: str) -> str | None:
        """Return the key with which this policy lifts a ban from a tool on purpose, or None if it does not."""
        for key in self.written:
            if self.policy.tools[key].calls and globs.matches(key, tool) and globs.is_within(key, ban):
                return key
        return None


class InheritingPolicy(Policy):
    """A policy with an ancestor that bans a tool."""

    generations: tuple[Generation, ...]
    """The chain of `extends`, from the first ancestor down to this policy."""
    inherited_bans: tuple[str, ...]
    """Every key under which an ancestor wrote `calls: 0`, whether or not it has been lifted since."""

    def rule_for(self, tool: str) -> str | None:
        entry = self.entry_for(tool)
        if not globs.any_matches(self.inherited_bans, tool):
            return entry
        bans, exception = self._follow(tool)
        if bans:
            return entry if entry in bans else bans[0]
        if entry is None or exception is None:
            return entry
        # An exception allows so many calls and no more, so a wider entry can only tighten it.
        calls = self.tools[entry].calls
        if not calls or calls > (self.tools[exception].calls or 0):
            return exception
        return entry

    def tool(self, name: str) -> ToolRule:
        rule = super().tool(name)
        key = self.rule_for(name)
        if key is None or self.tools[key] is rule:
            return rule
        # Only the count comes from the ban. In shadow mode the call still runs, at the price in its own entry.
        return rule.model_copy(update={"calls": self.tools[key].calls})

    def _follow(self, tool: str) -> tuple[list[str], str | None]:
        """Follow a tool down the generations. Return the bans that still hold, and the last exception made for it."""
        bans: list[str] = []
        exception = None
        for generation in self.generations:
            for ban in tuple(bans):
                if lift := generation.lift_of(ban, tool):
                    bans.remove(ban)
                    exception = lift

            entry = generation.policy.entry_for(tool)
            calls = generation.policy.tool(tool).calls
            # A ban's key moves to the front when a child adds a setting to it. That does not undo an exception.
            if entry and calls == 0 and (exception is None or entry in generation.written):
                bans.append(entry)
            if bans:
                # Each ban that matches must be lifted by itself, even one that stands behind another.
                bans += generation.bans_on(tool)
            elif entry and calls and any(globs.is_within(entry, ban) for ban in self.inherited_bans):
                exception = entry
        return bans, exception

    @cached_property
    def differs_from_its_table(self) -> bool:
        """Say whether the merged `tools` alone would give some tool another rule."""
        names = [*self.finish_tools]
        for ban in self.inherited_bans:
            names += filter(None, (globs.common_name(key, ban) for key in self.tools))
        merged = self.generations[-1].policy
        return any(self.tool(name) != merged.tool(name) for name in names)

    def __repr__(self) -> str:
        # A config's revision is a digest of its repr, and must change only if its meaning does.
        text = repr(self.generations[-1].policy)
        if self.differs_from_its_table:
            text += repr([generation.written for generation in self.generations])
        return text


def written_calls(policies: Sequence[Node]) -> dict[str, tuple[str, ...]]:
    """Map each policy's name to the keys under which it writes `calls`. `extends` must not be resolved yet."""
    written = {}
    for policy in policies:
        tools = policy.entries_at("tools")
        written[policy.text_at("name") or ""] = tuple(key for key, rule in tools.items() if "calls" in rule.entries)
    return written


def inherit(config: Config, written: Mapping[str, tuple[str, ...]]) -> Config:
    """Return the config with an `InheritingPolicy` in place of each policy that inherits a ban."""
    generations = {policy.name: Generation(policy, written[policy.name]) for policy in config.policies}
    policies = tuple(_with_bans(policy, generations) for policy in config.policies)
    return config.model_copy(update={"policies": policies})


def _with_bans(policy: Policy, generations: Mapping[str, Generation]) -> Policy:
    ancestors = list(_ancestors(policy, generations))[::-1]
    bans = [key for each in ancestors for key in each.written if each.policy.tools[key].calls == 0]
    if not bans:
        return policy
    return InheritingPolicy.model_construct(
        policy.model_fields_set,
        **dict(policy),
        generations=(*ancestors, generations[policy.name]),
        inherited_bans=tuple(dict.fromkeys(bans)),
    )


def _ancestors(policy: Policy, generations: Mapping[str, Generation]) -> Iterator[Generation]:
    while policy.extends:
        parent = generations[policy.extends]
        yield parent
        policy = parent.policy
