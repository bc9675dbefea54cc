"""Agents of many habits. Each step of one sends the same number of bytes, however long its run is."""

import json
import uuid
from typing import NamedTuple

from tests.support.provider import Call, Turn
from tests.support.proxy import PATHS, request_body

POLICY = """{
    limits: {cost: 100000, refusals: 100000},
    tools: {banned: {calls: 0}, search: {price: 0.001}, fetch: {price: 0.001}},
    loops: {no_progress: balanced},
}"""


def sentence():
    return " ".join(uuid.uuid4().hex[:6].translate(str.maketrans("0123456789", "ghijklmnop")) for _ in range(20))


class Shape(NamedTuple):
    sends: str = "its last turn"
    """What follows the system message: the task and `its last turn`, a `new text`, or the `same text`."""
    tools: tuple[str, ...] = ("search",)
    """What the model calls in each reply. Only the first call that reaches the agent is answered."""
    call_id: str | None = None
    """The id of every call, unless each has its own."""
    has_id: bool = True
    uses_an_endpoint: bool = False


SHAPES = {
    "tidy": Shape(),
    "unanswered calls": Shape(tools=("search", "search")),
    "unanswered calls with one id": Shape(tools=("search", "search"), call_id="call_0"),
    "a new text each step": Shape(sends="new text"),
    "the same request": Shape(sends="same text"),
    "text replies": Shape(tools=()),
    "a refusal each step": Shape(tools=("banned", "search")),
    "no id": Shape(has_id=False),
    "no id and unanswered calls": Shape(tools=("search", "search"), has_id=False),
    "an endpoint": Shape(uses_an_endpoint=True),
    "an endpoint and unanswered calls": Shape(tools=("fetch", "fetch"), uses_an_endpoint=True),
}


class Run:
    def __init__(self, shape, provider, name):
        self.shape, self.provider = SHAPES[shape], provider
        self.name = name if self.shape.has_id else None
        self.task, self.last_turn = sentence(), []

    @staticmethod
    def sections(provider):
        upstreams = {"openai": {"kind": "openai", "url": provider.url}, "fetch": {"kind": "http", "url": provider.url}}
        return {"upstreams": upstreams}

    def reply(self, asked):
        self.provider.asked.clear()
        calls = []
        for tool in self.shape.tools:
            calls.append(Call(tool, json.dumps({"query": sentence()}), self.shape.call_id or uuid.uuid4().hex))
        return Turn("" if calls else sentence(), calls)

    async def advance(self, proxy, steps):
        for _ in range(steps):
            await self.step(proxy)

    async def step(self, proxy):
        self.provider.script = self.reply
        if self.shape.sends == "new text":
            self.task = sentence()
        messages = [{"role": "system", "content": "Do it. " * 200}, {"role": "user", "content": self.task}]
        body = request_body("chat") | {"messages": messages + self.last_turn}
        reply = await proxy.post(PATHS["chat"], self.name, json=body)
        assert reply.status == 200, reply.data
        turn = json.loads(reply.data)["choices"][0]["message"]
        assert bool(turn.get("tool_calls")) == bool(self.shape.tools), turn

        if self.shape.uses_an_endpoint:
            reply = await proxy.post("/fetch/page", self.name, json={"query": sentence()})
            assert reply.status == 200, reply.data
        if self.shape.sends != "its last turn":
            return
        answer = {"role": "user", "content": sentence()}
        if self.shape.tools:
            del turn["tool_calls"][1:]
            answer |= {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"]}
        self.last_turn = [turn, answer]
