"""How much of each limit one recorded run needed. This is all that `suggest` keeps of a run."""

import sys
from array import array
from bisect import bisect_right
from typing import NamedTuple

from runbrake.config.policy import Loops, Policy
from runbrake.config.schema import Config
from runbrake.core.state import State
from runbrake.core.state.totals import OTHER_TOOLS
from runbrake.core.types import Outcome, Usage
from runbrake.offline.player import Player
from runbrake.offline.recordings import Recording, Step

PRESETS = ("balanced", "lenient")
"""The presets of `no_progress` that are tried. A run that one leaves alone is left alone by those after it."""
CAUTION = 2
"""The estimate of dense text can be too high by this many times its true count."""
_MAX_MODEL_NAME = 80


class Needs(NamedTuple):
    """What a run needed of each limit, under the limit's name. Under `scope: turn` that is the most of any turn."""

    steps: int = 0
    tokens: int = 0
    cost: int = 0
    duration: float = 0
    tool_calls: int = 0

    def at_least(self, other: "Needs") -> "Needs":
        return Needs._make(map(max, self, other))


class Spend(NamedTuple):
    tokens: int = 0
    cost: int = 0


class Course:
    """How a run's needs and spend grew, which tells what a cap would have saved. It takes about 60 bytes a step."""

    __slots__ = ("_calls", "_needs", "_spent")

    def __init__(self) -> None:
        # The first two hold one row after another, with a row for each step.
        self._needs = array("d")
        self._spent = array("d", Spend())
        """Its first row is from before the first step."""
        self._calls: dict[str, array[int]] = {}
        """For each tool, the step at which it had first had one call, two calls, and so on."""

    def add(self, needs: Needs, spent: Spend, calls: dict[str, int]) -> None:
        step = len(self._needs) // len(needs)
        self._needs.extend(needs)
        self._spent.extend(spent)
        for name, count in calls.items():
            # Many runs are kept at once, so the names that they share are kept once.
            steps = self._calls.setdefault(sys.intern(name), array("I"))
            steps.extend([step] * (count - len(steps)))

    def most_calls(self) -> dict[str, int]:
        return {name: len(steps) for name, steps in self._calls.items() if steps}

    def spent_after(self, steps: int) -> Spend:
        tokens = self._spent[0::2]
        cost = self._spent[1::2]
        return Spend(int(tokens[-1] - tokens[steps]), int(cost[-1] - cost[steps]))

    def spent_past_limit(self, key: str, cap: float) -> Spend:
        column = self._needs[Needs._fields.index(key) :: len(Needs._fields)]
        steps = bisect_right(column, cap)
        # A call is refused, and the time runs out, in a step that is paid for. Other limits keep a step from leaving.
        if key in ("tool_calls", "duration") and steps < len(column):
            steps += 1
        return self.spent_after(steps)

    def spent_past_call(self, tool: str, cap: int) -> Spend:
        """The run must have more than `cap` calls of the tool."""
        return self.spent_after(self._calls[tool][cap] + 1)


class Run(NamedTuple):
    needs: Needs
    tools: dict[str, int]
    course: Course
    stalls: dict[str, Spend]
    """The presets that would have refused or stopped the run, each with what the run spent after that."""
    success: bool | None
    completed: bool
    is_timed: bool
    """The recording has times. One that has none has no usage either, so its tokens are estimates."""
    unpriced: str
    """One of the run's models that has no price."""
    margin: Needs = Needs()
    """How much more a live proxy may want left, since it admits new input on a cautious estimate."""
    is_chat: bool = False

    @property
    def ended_well(self) -> bool:
        """It is marked as a success, or is unmarked and completed."""
        if self.success is None:
            return self.completed
        return self.success


class Measurer:
    def __init__(self, config: Config, policy: Policy) -> None:
        self._player = Player(config)
        self._whole_output = 0
        """A limit that pauses never lowers a call's output cap, so all of that must fit."""
        if policy.pauses:
            self._whole_output = policy.limits.output_tokens or 0
        # What shadow mode enforces keeps the counts and has no rule. It is copied, so that nothing is in shadow too.
        stand_in = policy.model_copy(update={"mode": "shadow"}).enforced
        self._counting = Policy.model_construct(**{name: getattr(stand_in, name) for name in Policy.model_fields})
        self._watching = [
            self._counting.model_copy(update={"loops": Loops.model_validate({"no_progress": preset})})
            for preset in PRESETS
        ]

    def measure(self, recording: Recording) -> Run:
        """Raise a Fault if the recording cannot be read."""
        steps = list(recording.steps(self._counting))
        state = State()
        needs = Needs()
        course = Course()
        for number, step in enumerate(steps):
            state = self._player.take(state, self._counting, step, str(number)).state
            seconds = state.last_at - state.status.turn_started_at
            used = Needs(state.money.steps, state.money.tokens, state.cost, seconds, state.calls.granted)
            needs = needs.at_least(used)
            totals = state.totals()
            calls = {name: use.calls for name, use in state.calls.tools.items() if name not in ("", OTHER_TOOLS)}
            course.add(needs, Spend(totals.tokens, totals.cost), calls)

        outcome = recording.outcome if recording.is_export else state.outcome
        model_calls = [step for step in steps if not step.at_endpoint]
        unpriced = next((step.model for step in model_calls if not self._player.tariff(step.model)), "")
        return Run(
            needs,
            course.most_calls(),
            course,
            self._stalls(steps),
            recording.success,
            outcome == Outcome.COMPLETED,
            any(step.at for step in steps),
            sys.intern(unpriced[:_MAX_MODEL_NAME]),
            self._margin(model_calls),
            recording.is_chat,
        )

    def _margin(self, steps: list[Step]) -> Needs:
        margin = Needs()
        known_input = 0
        for step in steps:
            extra = Usage(CAUTION * max(0, step.usage.input - known_input), self._whole_output)
            tariff = self._player.tariff(step.model)
            margin = margin.at_least(Needs(tokens=extra.tokens, cost=tariff.cost(extra, {}) if tariff else 0))
            known_input = step.usage.input
        return margin

    def _stalls(self, steps: list[Step]) -> dict[str, Spend]:
        stalls = {}
        for preset, policy in zip(PRESETS, self._watching, strict=True):
            played = self._player.play(policy, steps)
            hit = played.first("refuse", "stop")
            if not hit:
                break
            tokens = sum(usage.tokens for usage in played.usages[hit.step :])
            stalls[preset] = Spend(tokens, sum(played.costs[hit.step :]))
        return stalls
