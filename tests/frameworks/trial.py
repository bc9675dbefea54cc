"""Runs a team against its scripted replies, and checks how the run ended."""

import json
from dataclasses import replace

from aiohttp import web

from tests.frameworks.harness import run_script
from tests.frameworks.teams import ANSWER, OUTAGE
from tests.support.provider import Turn, call


class Trial:
    """One run of a team through a proxy of its own."""

    def __init__(self, team, start, provider, home):
        self.team, self.start, self.provider, self.home = team, start, provider, home
        self.answered = 0
        """The model calls that the provider did not turn away."""
        self.asked_before_stop = None

    async def run(self, policy="", trajectory=None, stop_at=None):
        """An operator stops the run while the model works on step `stop_at`. Return the run's trajectories."""
        self.stop_at = stop_at
        self.provider.script = self._model
        self.proxy = await self.start(f"{policy}\n{self.team.policy}", trajectories=self.team.trajectories)
        return await self._run(self.home, trajectory)

    async def run_again(self):
        """The same program once more, through the same proxy. Return the trajectories of both runs."""
        self.answered = 0
        self.provider.asked.clear()
        return await self._run(self.home / "again")

    async def _run(self, home, trajectory=None):
        self.done = await run_script(self.team.command, self.proxy, home, self.team.python, trajectory)
        return [await self.proxy.settled(each) for each in await self._ids()]

    async def _ids(self):
        """The oldest first."""
        rows = (await self.proxy.api("trajectories"))["trajectories"]
        return [row["id"] for row in sorted(rows, key=lambda row: row["started"])]

    async def _model(self, asked):
        replies = self.team.replies[len(self.provider.asked) - 1 :]
        reply = next(iter(replies), Turn("This call is one too many."))
        if reply is OUTAGE:
            return web.json_response({"error": {"message": "The model is overloaded."}}, status=503)
        self.answered += 1
        if self.answered == self.stop_at:
            self.asked_before_stop = len(self.provider.asked)
            first, *_ = await self._ids()
            await self.proxy.act("stop", first)
        # A provider never gives out an id twice.
        return replace(reply, calls=[call(each.name, **json.loads(each.text)) for each in reply.calls])

    def assert_healthy(self):
        """The team got every reply, ran every tool, and gave the last reply as its answer."""
        assert (self.done.status, self.done.printed("answer")) == (0, [ANSWER]), self.done.errors
        assert len(self.provider.asked) == len(self.team.replies)
        calls = [each.name for turn in self.team.turns for each in turn.calls]
        ran = [line.split()[0] for line in self.done.printed("ran")]
        assert ran == [name for name in calls if name in ("search_web", "read_page")]

    def assert_told(self, outcome):
        assert ANSWER not in self.done.printed("answer")
        assert outcome in self.done.output + self.done.errors


def ends(trajectories):
    return [(each["steps"], each["outcome"]) for each in trajectories]
