"""How much of each limit one recorded run needed. This is all that `suggest` keeps of a run."""

import sys
from collections import Counter
from typing import NamedTuple

from runbrake.config.policy import Loops, Policy
from runbrake.config.schema import Config
from runbrake.core.state import State
from runbrake.core.state.totals import OTHER_TOOLS
from runbrake.core.types import Outcome, Usage
from runbrake.formats.documents import Json
from runbrake.offline import recordings
from runbrake.offline.player import Player
from runbrake.offline.recordings import Step

PRESETS = ("balanced", "lenient")
"""Of `no_progress`. A run that one leaves alone is left alone by those after it."""
CAUTION = 2
"""Times its true count, by which the estimate of dense text can be too high."""


class Needs(NamedTuple):
    """Named as the limits are. Under `scope: turn`, the most of any turn."""

    steps: int = 0
    tokens: int = 0
    cost: int = 0
    duration: float = 0
    tool_calls: int = 0


class Run(NamedTuple):
    needs: Needs
    tools: dict[str, int]
    stalls: tuple[str, ...]
    """The presets that would have refused or stopped it."""
    success: bool | None
    completed: bool
    is_timed: bool
    """If not, its tokens are estimates too."""
    unpriced: str
    """One of its models that has no price."""
    doubt: Needs = Needs()
    """How much more a live proxy may want left, since it admits new input on a cautious estimate."""


class Measurer:
    def __init__(self, config: Config, policy: Policy) -> None:
        self._player = Player(config)
        self._counting = policy.model_copy(update={"mode": "shadow"}).enforced
        self._watching = {
            preset: self._counting.model_copy(update={"loops": Loops.model_validate({"no_progress": preset})})
            for preset in PRESETS
        }

    def measure(self, document: Json) -> Run:
        """Raises Fault."""
        steps = list(recordings.steps_of(document, self._counting))
        state, needs, tools = State(), Needs(), Counter[str]()
        for number, step in enumerate(steps):
            state = self._player.take(state, self._counting, step, str(number)).state
            now = (
                state.money.steps,
                state.money.tokens,
                state.cost,
                state.last_at - state.status.turn_started_at,
                state.calls.granted,
            )
            needs = Needs._make(map(max, needs, now))
            tools |= Counter({name: use.calls for name, use in state.calls.tools.items()})
        success = document.get("success")
        models = (step.model for step in steps if not step.at_endpoint)
        return Run(
            needs,
            {sys.intern(name): calls for name, calls in tools.items() if name not in ("", OTHER_TOOLS)},
            self._stalls(steps),
            success if isinstance(success, bool) else None,
            (document.get("outcome") if "trace" in document else state.outcome) == Outcome.COMPLETED,
            any(step.at for step in steps),
            sys.intern(next((model[:80] for model in models if not self._player.tariff(model)), "")),
            self._doubt([step for step in steps if not step.at_endpoint]),
        )

    def _doubt(self, steps: list[Step]) -> Needs:
        doubt, known = Needs(), 0
        for step in steps:
            extra, tariff = Usage(CAUTION * max(0, step.usage.input - known)), self._player.tariff(step.model)
            doubt = Needs._make(
                map(max, doubt, Needs(tokens=extra.input, cost=tariff.cost(extra, {}) if tariff else 0))
            )
            known = step.usage.input
        return doubt

    def _stalls(self, steps: list[Step]) -> tuple[str, ...]:
        for at, policy in enumerate(self._watching.values()):
            if not self._player.play(policy, steps).first("refuse", "stop"):
                return PRESETS[:at]
        return PRESETS
