"""Writes chosen caps as a config, with the past runs that each would have hit and what it would have saved."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from runbrake import money
from runbrake.config.bans import InheritingPolicy
from runbrake.config.policy import Policy
from runbrake.offline import caps, tails
from runbrake.offline.measures import Run, Spend
from runbrake.offline.written import MAX_KEY, inline, literal

_NOT_COPIED = ("name", "extends", "mode", "limits", "loops", "tools")
"""The keys of the policy that the proposal writes itself, or leaves out."""
_COMMENT_COLUMN = 36
_NOTE_WIDTH = 118
_WANTED_BOUND = 0.02
"""While the bound is above this, the proposal says how many runs would bring it there."""

Hit = Callable[[Run], Spend | None]


class Proposal:
    """The config that `runbrake suggest` prints: one policy with its caps, and the rest of the user's settings."""

    def __init__(
        self, runs: Sequence[Run], policy: Policy, settings: dict[str, Any], unresolved: dict[str, Any]
    ) -> None:
        """Choose the caps. If the policy is one of those in `settings`, its other rules are kept.

        `settings` and `unresolved` are the config as written, from `written.settings` and
        `written.unresolved_policies`.
        """
        self._runs = runs
        self._policy = policy
        self._settings = settings
        self._own: dict[str, Any] = next((each for each in settings["policies"] if each["name"] == policy.name), {})
        self._healthy = caps.healthy(runs)
        self._tokens = sum(run.course.spent_after(0).tokens for run in runs)
        chosen = caps.choose(runs, self._healthy, policy)
        self._caps = replace(chosen, tools=self._writable(chosen.tools))

        # A proposal is one policy with its inherited settings merged in. Where the merged `tools` would lose a ban,
        # it keeps `extends` and its ancestors instead.
        self._ancestors: list[dict[str, Any]] = []
        self._written = self._own
        if isinstance(policy, InheritingPolicy) and policy.differs_from_its_table:
            self._ancestors = [unresolved[each.policy.name] for each in reversed(policy.generations[:-1])]
            self._written = self._own | {"tools": unresolved[policy.name].get("tools", {})}

    def _writable(self, tools: dict[str, int]) -> dict[str, int]:
        """Leave out each tool whose name cannot be written as a key that means only that tool."""
        names_like_globs = {name for run in self._runs for name in run.tools if "[" in name}
        writable = {}
        for name, cap in tools.items():
            key = literal(name)
            # An exact name wins over a glob, so a tool that is named like another's key would get that one's cap.
            is_ambiguous = key != name and (key in names_like_globs or name in self._policy.tools)
            if len(inline(key)) < MAX_KEY and not is_ambiguous:
                writable[name] = cap
        return writable

    def warnings(self) -> Iterator[str]:
        if not self._healthy:
            yield (
                "No run is marked `success: true` or completed, so the caps rest on all runs but plain runaways, "
                "and nothing bounds how many good runs they stop. "
                "If the agent ends with a tool, give --config a policy with `finish_tools`."
            )
            return
        if len(self._healthy) < caps.SMALL_SAMPLE:
            yield (
                f"The sample is small: fewer than {caps.SMALL_SAMPLE} healthy runs are too few to trust. "
                "Try these caps with `mode: shadow` before you enforce them."
            )
        if caps.are_too_few(self._healthy, self._runs):
            yield "Most runs are not healthy, so the caps leave room for those too, but for plain runaways."

    def lines(self) -> Iterator[str]:
        for note in self._notes():
            yield from textwrap.wrap(note, _NOTE_WIDTH, initial_indent="# ", subsequent_indent="#   ")
        for key, value in ({"version": 1} | self._settings).items():
            if isinstance(value, dict) and value:
                yield ""
                yield f"{key}:"
                yield from _entries(value, indent=2)
            elif key != "policies":
                yield f"{key}: {inline(value)}"
        yield ""
        yield "policies:"
        yield from self._policy_lines()
        for ancestor in self._ancestors:
            yield f"  - name: {inline(ancestor['name'])}"
            yield from _entries(_without(ancestor, ["name"]), indent=4)

    def _policy_lines(self) -> Iterator[str]:
        yield f"  - name: {inline(self._policy.name)}"
        if self._ancestors:
            # A proposal enforces its caps, so it must not inherit shadow mode.
            yield from _entries({"extends": self._policy.extends, "mode": "enforce"}, indent=4)
        yield from _entries(_without(self._written, _NOT_COPIED), indent=4)
        sections = {"limits": list(self._limits()), "loops": list(self._loops()), "tools": list(self._tools())}
        for key, lines in sections.items():
            if lines:
                yield f"    {key}:"
                yield from lines

    def _notes(self) -> Iterator[str]:
        runs = self._runs
        yield f"Suggested from {len(runs):,} runs, {len(self._healthy):,} of them healthy."
        yield "Each cap has room above the most that a healthy run needed: more if they are few, or differ widely."
        yield f"Together the caps would have hit {self._share(self._caps.hit_any)}."
        yield f"They would have saved an estimated {self._saving(self._caps.hit_any)}, if a run ends at its first hit."
        yield from self._on_future_runs()
        yield from self.warnings()
        yield from self._on_what_counts()
        if not self._caps.no_progress and self._policy.loops.no_progress == "disabled":
            hit = replace(self._caps, no_progress="lenient").hit_loops
            yield (
                "No no_progress is suggested: these runs do not show that it spares the healthy ones. Try it in shadow "
                f"mode, since `lenient` would have hit {self._share(hit)}, and saved {self._saving(hit)}."
            )
        unpriced = [run.unpriced for run in runs if run.unpriced]
        if unpriced:
            model = inline(unpriced[0])
            yield f"No cost is suggested: the model {model} has no price. Give --config one under `prices`."
        if not all(run.is_timed for run in runs):
            yield "Some recordings have no usage or times. There a token is taken to be four characters."
        if "duration" not in self._caps.limits:
            yield "No duration is suggested: no healthy run has times. Exports and logs have them."
        ancestors = [each["name"] for each in self._ancestors]
        if ancestors:
            yield f"The policies that this one extends are kept, for their bans: {inline(ancestors)}."
        kept = [self._policy.name, *ancestors]
        others = [each["name"] for each in self._settings["policies"] if each["name"] not in kept]
        if others:
            yield f"The config's other policies are left out: {inline(others)}."

    def _on_what_counts(self) -> Iterator[str]:
        """Say what the caps take for a runaway and for a run, where the user may see it otherwise."""
        healthy = set(map(id, self._healthy))
        runaways = [run.needs.steps for run in self._runs if run.ended_well and id(run) not in healthy]
        if runaways:
            yield (
                f"Runs that completed, but looped or were far longer than the rest: {len(runaways):,}, of up to "
                f"{max(runaways):,} steps. They count as runaways. If they were good work, raise the caps."
            )
        if not any(run.is_chat for run in self._runs):
            return
        if self._policy.scope == "turn":
            yield "These are sessions of several turns. Under `scope: turn`, each message of the user starts afresh."
        else:
            yield "These are sessions of several turns, and the caps are for a whole one. Consider `scope: turn`."

    def _on_future_runs(self) -> Iterator[str]:
        if not self._healthy:
            return
        bound = self._caps.most_stopped(self._healthy)
        if bound == 1:
            yield "There are too few healthy runs to bound the share of future ones that the caps will hit."
        else:
            yield (
                f"With {tails.CONFIDENCE:.0%} confidence, together they hit at most {bound:.1%} of future healthy runs "
                "of the same agent and kind of task. This upper bound gives no credit for the room in the caps, "
                "so the true share is mostly far lower."
            )
        needed = tails.runs_for(_WANTED_BOUND, self._caps.count)
        if len(self._healthy) < needed:
            yield (
                f"A bound of {_WANTED_BOUND:.0%} on these caps takes {needed:,} healthy runs. To see the true share "
                "sooner, give this config to `runbrake replay` with other runs, or run it with `mode: shadow`."
            )

    def _share(self, hit: Hit) -> str:
        """Say how many of all runs, and of the healthy ones, a cap would have hit."""

        def among(runs: Sequence[Run], label: str) -> str:
            count = sum(hit(run) is not None for run in runs)
            return f"{count / len(runs):.1%} of {label} ({count:,})"

        text = among(self._runs, "runs")
        if self._healthy:
            text += f", {among(self._healthy, 'healthy ones')}"
        return text

    def _saving(self, hit: Hit) -> str:
        """Say what the runs spent after a cap would have hit them."""
        saved = list(filter(None, map(hit, self._runs)))
        tokens = sum(each.tokens for each in saved)
        cost = sum(each.cost for each in saved)
        text = f"{tokens:,} tokens ({tokens / max(1, self._tokens):.1%})"
        if cost and "cost" in self._caps.limits:
            currency = str(self._settings.get("currency", "USD")).upper()
            text += f" and {cost / money.UNIT:,.2f} {currency}"
        return text

    def _cap_line(self, key: str, value: object, hit: Hit) -> str:
        setting = f"      {inline(key)}: {inline(value)}"
        return f"{setting:<{_COMMENT_COLUMN}}  # hits {self._share(hit)}; saves {self._saving(hit)}"

    def _other_lines(self, section: str, capped: Sequence[str]) -> Iterator[str]:
        """Copy the entries of one of the policy's sections that no cap has replaced."""
        return _entries(_without(self._written.get(section, {}), capped), indent=6)

    def _limits(self) -> Iterator[str]:
        for key, cap in self._caps.limits.items():
            yield self._cap_line(key, _amount(key, cap), partial(self._caps.hit_limit, key))
        yield from self._other_lines("limits", list(self._caps.limits))

    def _loops(self) -> Iterator[str]:
        capped = []
        if self._caps.no_progress:
            yield self._cap_line("no_progress", self._caps.no_progress, self._caps.hit_loops)
            capped.append("no_progress")
        yield from self._other_lines("loops", capped)

    def _tools(self) -> Iterator[str]:
        for name, cap in self._caps.tools.items():
            # A tool's own entry hides the glob that it was under, so it takes that one's settings along.
            rule = self._own.get("tools", {}).get(self._policy.entry_for(name), {})
            yield self._cap_line(literal(name), rule | {"calls": cap}, partial(self._caps.hit_tool, name))
        yield from self._other_lines("tools", [literal(name) for name in self._caps.tools])


def _without(mapping: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _entries(mapping: dict[str, Any], indent: int) -> Iterator[str]:
    for key, value in mapping.items():
        yield f"{' ' * indent}{inline(key)}: {inline(value)}"


def _amount(key: str, cap: float) -> str:
    """Write a limit as a config would have it."""
    if key == "cost":
        return money.text(int(cap))
    if key != "duration":
        return f"{int(cap):_}"
    if cap % 60 == 0:
        return f"{int(cap // 60)}m"
    seconds = f"{cap:.3f}".rstrip("0").removesuffix(".")
    return f"{seconds}s"
