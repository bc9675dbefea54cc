"""An agent that is shown to `loops.no_progress` directly, call by call."""

import uuid
from itertools import product

from runbrake.core.loops import progress, sketches
from runbrake.core.loops.window import CallWindow
from runbrake.core.types import Call
from runbrake.formats.documents import canonical

NAMES = ["".join(letters) for letters in product(["ka", "lo", "mi", "nu", "pe"], repeat=3)]
FAILING = "FAILED test_cart.py::test_total - AssertionError: 3 != 4\n1 failed in 0.12s"
ARTICLE = "Paris is the capital and largest city of France, and lies on the river Seine in the north of the country."


class Agent:
    """Makes calls whatever it is told, and keeps what it was told."""

    def __init__(self, preset="balanced", model_seen=True, latency=0.0):
        self.preset, self.model_seen, self.latency = preset, model_seen, latency
        self.window, self.step, self.now = CallWindow(), 0, 0.0
        self.actions, self.reasons = [], []

    def together(self, calls, takes=0.0, failed=False, denies_error=False):
        self.step += self.model_seen
        self.now += self.latency
        running = []
        for tool, arguments, result in calls:
            call = Call("", tool, canonical(arguments) if tool else arguments)
            key, sketch = str(len(self.actions)), sketches.of_call(call)
            stall = progress.judge(self.preset, self.window, tool, sketch, self.step, self.now)
            self.actions.append(stall and stall.action)
            self.reasons.append(stall and stall.reason)
            refused = self.actions[-1] in ("refuse", "stop")
            self.window = self.window.asked(key, tool, sketch, self.step, self.now, refused)
            if not refused and result is not None:
                running.append((key, sketches.of_result(call, result, failed, denies_error)))
        self.now += takes
        for key, result in reversed(running):
            self.window = self.window.answered(key, result, self.now)
        return self.actions[-1]

    def call(self, tool, arguments, result, **how):
        return self.together([(tool, arguments, result)], **how)

    def first(self, action):
        return self.actions.index(action) + 1

    @property
    def heard(self):
        return set(self.actions) - {None}


def play(calls, takes=0.0, failed=False, denies_error=False, **agent):
    agent = Agent(**agent)
    for call in calls:
        agent.call(*call, takes=takes, failed=failed, denies_error=denies_error)
    return agent


def an_id(n):
    return uuid.uuid5(uuid.NAMESPACE_DNS, str(n))
