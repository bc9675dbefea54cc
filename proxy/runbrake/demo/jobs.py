"""The jobs of `demo --serve`: what each agent is asked, and how the scripted model behaves on it."""

import json
from collections.abc import Iterator
from itertools import count
from random import Random
from typing import Literal, NamedTuple

from runbrake.formats.documents import Json

Habit = Literal["works", "asks", "quits", "leaves", "wanders", "hoards", "repeats", "pushes", "invents"]

TOOLS = {
    "research": ("search_web", "read_page"),
    "support": ("find_order", "read_ticket"),
    "platform": ("read_file", "run_tests"),
    "data": ("fetch_filing",),
}
"""By team."""
COMMON_TOOLS = ("ask_user", "give_up", "delete_records")
_KINDS_OF_JOB = {"research": "brief", "support": "ticket", "platform": "fix", "data": "extract"}
_SUBJECTS = ("Acme", "Borealis", "Cobalt", "Dunmore", "Everly", "Fathom", "Garnet")
_HABITS: tuple[Habit, ...] = (
    *("works", "wanders", "works", "works", "repeats", "works", "asks", "works", "works", "hoards", "works", "works"),
    *("pushes", "works", "quits", "works", "works", "leaves", "works", "wanders", "works", "invents", "works"),
)


class Job(NamedTuple):
    id: str
    team: str
    habit: Habit
    length: int
    """The calls that it makes before its habit shows."""
    page: int
    """The sentences in a tool's result."""

    @property
    def task(self) -> str:
        """The first user message. It carries the script, so the model keeps no state."""
        return json.dumps(self)

    def turn(self, number: int, refused: bool) -> Json:
        """The model's message after `number` earlier ones."""
        tools, subject = TOOLS[self.team], _SUBJECTS[number % len(_SUBJECTS)]
        tool, query = tools[number % len(tools)], f"{subject}, page {number + 1}"
        if (refused and self.habit == "works") or number >= self.length:
            match self.habit:
                case "works":
                    return {"role": "assistant", "content": "Here is what I found."}
                case "repeats":
                    tool, query = tools[0], _SUBJECTS[0]
                case "asks" | "quits" | "pushes" | "invents":
                    tool = {"asks": "ask_user", "quits": "give_up", "pushes": "delete_records"}.get(self.habit, "shell")
        function = {"name": tool, "arguments": json.dumps({"query": query})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


def ordinary() -> Iterator[Job]:
    """The same endless mix each time."""
    chance, teams = Random(0), list(TOOLS)
    for number in count():
        team, habit = teams[number % len(teams)], _HABITS[number % len(_HABITS)]
        length = round(chance.triangular(1, 6 if team == "support" else 11, 3))
        page = 700 if habit == "hoards" else chance.randint(40, 140)
        team = "research" if team == "data" and habit in ("wanders", "hoards", "repeats") else team
        yield Job(f"{_KINDS_OF_JOB[team]}-{1040 + number}", team, habit, length, page)


def runaway(number: int) -> Job:
    return Job(f"nightly-backfill-{number}", "data", "wanders", 0, 120)
