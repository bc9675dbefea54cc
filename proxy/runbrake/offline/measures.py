"""How much of each limit one recorded run needed. This is all that `suggest` keeps of a run."""

import sys
from collections import Counter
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


class Run(NamedTuple):
    needs: Needs
    tools: dict[str, int]
    stalls: tuple[str, ...]
    """The presets that would have refused or stopped the run."""
    success: bool | None
    completed: bool
    is_timed: bool
    """The recording has times. One that has none has no usage either, so its tokens are estimates."""
    unpriced: str
    """One of the run's models that has no price."""
    margin: Needs = Needs()
    """How much more a live proxy may want left, since it admits new input on a cautious estimate."""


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
        tools = Counter[str]()
        for number, step in enumerate(steps):
            state = self._player.take(state, self._counting, step, str(number)).state
            seconds = state.last_at - state.status.turn_started_at
            used = Needs(state.money.steps, state.money.tokens, state.cost, seconds, state.calls.granted)
            needs = needs.at_least(used)
            tools |= Counter({name: use.calls for name, use in state.calls.tools.items()})

        outcome = recording.outcome if recording.is_export else state.outcome
        model_calls = [step for step in steps if not step.at_endpoint]
        unpriced = next((step.model for step in model_calls if not self._player.tariff(step.model)), "")
        # Many runs are kept at once, so the names that they share are kept once.
        return Run(
            needs,
            {sys.intern(name): calls for name, calls in tools.items() if name not in ("", OTHER_TOOLS)},
            self._stalls(steps),
            recording.success,
            outcome == Outcome.COMPLETED,
            any(step.at for step in steps),
            sys.intern(unpriced[:_MAX_MODEL_NAME]),
            self._margin(model_calls),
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

    def _stalls(self, steps: list[Step]) -> tuple[str, ...]:
        for at, policy in enumerate(self._watching):
            if not self._player.play(policy, steps).first("refuse", "stop"):
                return PRESETS[:at]
        return PRESETS
