"""An agent that drives the engine in any format with no socket, for histories too long or too wide for real clients."""

import hashlib
import itertools
import json

import pytest

from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.formats.documents import dumps, join_object, loads
from tests.support import bedrock_shapes, gemini_shapes, responses_shapes, shapes
from tests.support.engine import Trajectory
from tests.support.parsers import FORMATS
from tests.support.provider import Call, Turn

_HEAD = {"id": "r", "model": "m"}
_USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "input_tokens": 3, "output_tokens": 2}
REPLIES = {
    "chat": lambda turn: shapes.chat_whole(turn, _HEAD, _USAGE),
    "anthropic": lambda turn: shapes.anthropic_whole(turn, _HEAD, _USAGE),
    "responses": lambda turn: responses_shapes.whole(turn, {"model": "m"}, responses_shapes.usage(3, 2)),
    "gemini": lambda turn: gemini_shapes.whole(turn, _HEAD, gemini_shapes.usage(3, 2, 0)),
    "bedrock": lambda turn: bedrock_shapes.whole(turn, bedrock_shapes.usage(3, 2)),
}
every_format = pytest.mark.parametrize(
    "name", [name if name == "chat" else pytest.param(name, marks=pytest.mark.slow) for name in REPLIES]
)
_numbers = itertools.count()


def calls(*names):
    """A turn with a call of each of these tools. The calls' ids look random, and their arguments differ."""
    made = []
    for name, number in zip(names, _numbers, strict=False):
        made.append(Call(name, f'{{"n": {number}}}', "call_" + hashlib.sha256(b"%d" % number).hexdigest()[:24]))
    return Turn("", made)


class LongRun:
    """One conversation. Several may share a trajectory."""

    def __init__(self, name, trajectory, task="Go."):
        self.name, self.wire = name, FORMATS[name]
        self.trajectory = Trajectory(trajectory) if isinstance(trajectory, str) else trajectory
        self.messages = [dumps(self.wire.user_message(task))]
        self.sent = b""
        self.read = []
        """The history in the model's latest request."""

    def body(self):
        return join_object({"model": b'"m"', "max_tokens": b"99", self.wire.history_key: self.wire.join(self.messages)})

    def ask(self, *turns):
        """Send the history, have the model answer with these turns, and return how the exchange ended."""
        data = self.body()
        exchange = self.trajectory.ask(self.wire, data)
        command = exchange.tell(on.RequestRead())
        for turn in turns:
            if isinstance(command, do.SendUpstream):
                self.sent = command.body or data
                reply = on.BodyReceived(json.dumps(REPLIES[self.name](turn)).encode())
                command = exchange.tell(on.RequestSent(), on.ResponseStarted(200), reply)
        return exchange.ending

    def step(self, *turns, result="ok"):
        """Ask, and add the reply and its results to the history. Return whether the model's history has only grown."""
        ending = self.ask(*turns)
        self.add(self.wire.read_reply(loads(ending.body)).turn, result)
        earlier, self.read = self.read, loads(self.sent)[self.wire.history_key]
        return self.read[: len(earlier)] == earlier

    def add(self, turn, result):
        wire = self.wire
        results = [_as_a_success(wire.observation(call, result)) for call in wire.calls_in(turn)]
        answers = wire.with_results([], results) if results else [wire.user_message(result)]
        self.messages += map(dumps, [turn, *answers])

    def imagine(self, turn, result):
        """Add a turn to the history that no model was asked for."""
        self.add(self.wire.read_reply(REPLIES[self.name](turn)).turn, result)


def _as_a_success(observation):
    if "functionResponse" in observation:
        inner = observation["functionResponse"]
        return {"functionResponse": inner | {"response": {"output": inner["response"]["error"]}}}
    return {key: value for key, value in observation.items() if key not in ("is_error", "status")}
