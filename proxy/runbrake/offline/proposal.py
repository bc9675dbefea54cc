"""Writes chosen caps as a config, with the share of past runs that each would have hit."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.offline import caps
from runbrake.offline.measures import Run
from runbrake.offline.written import MAX_KEY, inline, literal

_REWRITTEN = ("name", "extends", "mode", "limits", "loops", "tools")
_COLUMN = 36


class Proposal:
    def __init__(self, runs: Sequence[Run], policy: Policy, settings: dict[str, Any]) -> None:
        """`settings` is the config as written. The policy may be one of its own, whose other rules are then kept."""
        self._runs, self._policy, self._settings = runs, policy, settings
        self._own: dict[str, Any] = next((each for each in settings["policies"] if each["name"] == policy.name), {})
        self._healthy = caps.healthy(runs)
        chosen = caps.choose(runs, self._healthy or runs, policy)
        # An exact name wins over a glob, so a tool that is named like another's pattern would get that one's cap.
        taken = {name for run in runs for name in run.tools if "[" in name}
        tools = {
            name: cap
            for name, cap in chosen.tools.items()
            if len(inline(literal(name))) < MAX_KEY
            and (literal(name) == name or (literal(name) not in taken and name not in policy.tools))
        }
        self._caps = replace(chosen, tools=tools)

    def warnings(self) -> Iterator[str]:
        if not self._healthy:
            yield (
                "No run is marked `success: true` or completed, so the caps rest on all runs, runaways too. "
                "If the agent ends with a tool, give --config a policy with `finish_tools`."
            )
        elif len(self._healthy) < caps.SMALL_SAMPLE:
            yield (
                f"The sample is small: fewer than {caps.SMALL_SAMPLE} healthy runs. "
                "Try these caps with `mode: shadow` before you enforce them."
            )

    def lines(self) -> Iterator[str]:
        for note in self._notes():
            yield from textwrap.wrap(note, 118, initial_indent="# ", subsequent_indent="#   ")
        for key, value in ({"version": 1} | self._settings).items():
            if isinstance(value, dict) and value:
                yield from ("", f"{key}:", *_entries(value, 2))
            elif key != "policies":
                yield f"{key}: {inline(value)}"
        yield from ("", "policies:", f"  - name: {inline(self._policy.name)}")
        yield from _entries({key: value for key, value in self._own.items() if key not in _REWRITTEN}, 4)
        for key, body in (("limits", self._limits()), ("loops", self._loops()), ("tools", self._tools())):
            if lines := list(body):
                yield from (f"    {key}:", *lines)

    def _notes(self) -> Iterator[str]:
        runs, chosen = self._runs, self._caps
        yield f"Suggested from {len(runs):,} runs, {len(self._healthy):,} of them healthy."
        yield f"Each cap is about {caps.HEADROOM} times the {caps.PERCENTILE}th percentile of what healthy runs needed."
        yield f"Together the caps would have hit {self._share(chosen.hit_any)}."
        yield from self.warnings()
        if model := next((run.unpriced for run in runs if run.unpriced), None):
            yield f"No cost is suggested: the model {inline(model)} has no price. Give --config one under `prices`."
        if not all(run.is_timed for run in runs):
            yield "Some recordings have no usage or times. There a token is taken to be four characters."
        if "duration" not in chosen.limits:
            yield "No duration is suggested: no healthy run has times. Exports have them."
        if others := [each["name"] for each in self._settings["policies"] if each is not self._own]:
            yield f"The config's other policies are left out: {inline(others)}."

    def _share(self, hit: Callable[[Run], bool]) -> str:
        def among(runs: Sequence[Run], label: str) -> str:
            count = sum(map(hit, runs))
            return f"{count / len(runs):.1%} of {label} ({count:,})"

        return among(self._runs, "runs") + (f", {among(self._healthy, 'healthy ones')}" if self._healthy else "")

    def _cap(self, key: str, value: object, hit: Callable[[Run], bool]) -> str:
        return f"{f'      {inline(key)}: {inline(value)}':<{_COLUMN}}  # hits {self._share(hit)}"

    def _rest(self, section: str, written: Sequence[str]) -> Iterator[str]:
        return _entries({key: value for key, value in self._own.get(section, {}).items() if key not in written}, 6)

    def _limits(self) -> Iterator[str]:
        for key, cap in self._caps.limits.items():
            yield self._cap(key, _amount(key, cap), partial(self._caps.hit_limit, key))
        yield from self._rest("limits", list(self._caps.limits))

    def _loops(self) -> Iterator[str]:
        if preset := self._caps.no_progress:
            yield self._cap("no_progress", preset, self._caps.hit_loops)
        yield from self._rest("loops", ["no_progress"] if preset else [])

    def _tools(self) -> Iterator[str]:
        """A tool's own entry hides the glob that it was under, so it takes that one's settings along."""
        for name, cap in self._caps.tools.items():
            rule = self._own.get("tools", {}).get(self._policy.rule_for(name), {})
            yield self._cap(literal(name), rule | {"calls": cap}, partial(self._caps.hit_tool, name))
        yield from self._rest("tools", list(map(literal, self._caps.tools)))


def _entries(mapping: dict[str, Any], indent: int) -> Iterator[str]:
    return (f"{' ' * indent}{inline(key)}: {inline(value)}" for key, value in mapping.items())


def _amount(key: str, cap: float) -> str:
    if key == "duration":
        return f"{cap:.3f}".rstrip("0").removesuffix(".") + "s" if cap % 60 else f"{int(cap // 60)}m"
    return money.text(int(cap)) if key == "cost" else f"{int(cap):_}"
