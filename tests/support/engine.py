"""Drives the engine with no socket, no store and no sleep: a test says what happens, and reads what was done."""

import itertools

import yaml

from runbrake.config.schema import Config
from runbrake.core.faults import Fault
from runbrake.core.rules.case import Source
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.agent_request import AgentRequest, Caller
from runbrake.engine.exchange import Environment
from runbrake.engine.model import ModelExchange
from runbrake.engine.prices import ListPrices
from runbrake.engine.request import Destination
from runbrake.engine.tool import ToolExchange, ToolRequest
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import dumps
from runbrake.history.conversation import Conversation
from runbrake.history.profile import Profile
from runbrake.history.sender import Sender
from runbrake.pricing.tariffs import tariff_for
from runbrake.store.fold import seal

MODEL = {"kind": "openai", "url": "http://127.0.0.1:1"}


class Trajectory:
    """A log in memory with its clock. Several exchanges may share one, as parallel requests do."""

    def __init__(self, policy="", **sections):
        settings = {"upstreams": {"model": MODEL}, "prices": {"m": {"input": 3, "output": 15}}} | sections
        self.config = Config.model_validate(settings | {"policies": [{"name": "p", **(yaml.safe_load(policy) or {})}]})
        self.forget()

    def forget(self):
        self.state, self.events, self.now = State(), [], 1000.0
        keys = (f"key{number}" for number in itertools.count())
        enforced = self.config.policies[0].enforced
        self.environment = Environment(self.config, {}, lambda _: enforced, keys.__next__, lambda: self.now)

    def decide(self, decision, stores=True):
        transaction = Transaction(self.state, self.now)
        result = decision(transaction)
        seal(transaction)
        if stores:
            self.state = transaction.state
            self.events += transaction.events
        return result

    def logged(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def request(self, wire, data):
        body, upstream = Body(data, "m"), self.config.upstreams["model"]
        params = wire.cost_params(body)
        prices = ListPrices(lambda model: tariff_for(self.config, upstream, "m"), body.model, params)
        destination, caller = Destination("model", upstream, "/v1/x"), Caller(Sender(), str, lambda text: "")
        return AgentRequest(Profile(Conversation(wire, body)), params, destination, prices, caller, self.config)

    def ask(self, wire=CHAT, data=None, **fields):
        """A model exchange that has yet to be told of its request."""
        data = data or dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]} | fields)
        return Transcript(self, ModelExchange(self.environment, self.request(wire, data)))

    def call(self, tool="quote"):
        return Transcript(self, ToolExchange(self.environment, ToolRequest(Call("", tool, "{}"), Source("", str))))


class Transcript:
    def __init__(self, trajectory, exchange):
        self.trajectory, self.exchange = trajectory, exchange
        self.commands = []
        self.written = b""

    def tell(self, *inputs, until=()):
        """Makes each decision that follows, and returns the first command that only the test can answer.

        A command of a type in `until` is left to the test too, so that something else can happen first.
        """
        for happened in inputs:
            last = self._run(happened, until)
        return last

    def _run(self, happened, until):
        command = self.commands[-1] if self.commands else None
        if isinstance(command, do.RelayStream) and isinstance(happened, on.ChunkReceived):
            try:
                self.written += command.stream.feed(happened.data)
            except Fault as fault:
                return self._run(on.Failed(fault), until)
            if command.stream.is_cut:
                return self._run(on.StreamEnded(), until)
            return command
        for command in self.exchange.handle(happened):
            self.commands.append(command)
            if isinstance(command, until):
                return command
            if isinstance(command, do.WriteToClient):
                self.written += command.data
            elif isinstance(command, do.AddEvents):
                self.trajectory.decide(command.decision)
            elif isinstance(command, do.Decide | do.Settle):
                return self._run(self.result_of(command), until)
        return command

    def result_of(self, command):
        try:
            return self.trajectory.decide(command.decision)
        except Fault as fault:
            return on.Failed(fault)

    def done(self, kind):
        return [command for command in self.commands if isinstance(command, kind)]

    @property
    def phase(self):
        return self.exchange.phase.name

    @property
    def ending(self):
        assert isinstance(self.commands[-1], do.Finish), self.commands[-1]
        return self.commands[-1].ending
