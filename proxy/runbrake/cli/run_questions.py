"""Asks the person at the terminal about what waits under `runbrake run`. The proxy is private, so nobody else can."""

import asyncio
from contextlib import closing

from pydantic import ValidationError

from runbrake.admin.actions import Grant
from runbrake.cli import questions
from runbrake.cli.actions import default_actor
from runbrake.cli.api import Api, ApiError, Body
from runbrake.cli.keyboard import Keyboard
from runbrake.cli.run_waits import Question, Waits
from runbrake.cli.terminal import print_message, printable
from runbrake.core.views import amounts

_YES = ("y", "yes")
_NO = ("n", "no")
_NO_TERMINAL = "there is no terminal, so nobody could be asked"
_GAP_SECONDS = 1
"""The time before the next question, where that could otherwise get an answer that was meant for the last."""


class Asker:
    def __init__(self, waits: Waits, api: Api) -> None:
        self._waits = waits
        self._api = api

    async def ask_about_each(self) -> None:
        """Put one question at a time, until this is cancelled."""
        while True:
            question = await self._waits.next_question()
            try:
                keyboard = Keyboard()
            except OSError:
                await self._deny_unasked(question)
                continue
            with closing(keyboard):
                await self._settle(keyboard, question)

    async def _deny_unasked(self, question: Question) -> None:
        pending = question.pending
        print_message(printable(f"denied {questions.subject(pending)}: {_NO_TERMINAL} ({pending['reason']})"))
        body = {"pending": pending["id"], "note": _NO_TERMINAL, "actor": "runbrake run"}
        await self._act(question.trajectory["id"], "deny", body)

    async def _settle(self, keyboard: Keyboard, question: Question) -> None:
        pending = question.pending
        ask = self._ask_for_approval if pending["kind"] == "call" else self._ask_for_more
        answer = asyncio.create_task(ask(keyboard, question))
        over = asyncio.create_task(self._waits.until_over(question))
        try:
            await asyncio.wait((answer, over), return_when=asyncio.FIRST_COMPLETED)
        finally:
            over.cancel()
            if answer.cancel():
                keyboard.say("runbrake: this no longer waits for an answer")
        if not answer.done():
            await asyncio.sleep(_GAP_SECONDS)
            return

        action, body = answer.result()
        body = {"actor": default_actor(), **body}
        if action == "grant" and pending["ancestor"]:
            await self._act(pending["ancestor"], action, body)
            # Other children may wait at the same limit, and each has yet to find that it is raised.
            await asyncio.sleep(_GAP_SECONDS)
        else:
            await self._act(question.trajectory["id"], action, {"pending": pending["id"], **body})

    async def _ask_for_approval(self, keyboard: Keyboard, question: Question) -> tuple[str, Body]:
        typed = await keyboard.ask(_introduction(question), f"Run {question.pending['tool']}? [y/N] ")
        if typed and typed.lower() in _YES:
            return "approve", {}
        return "deny", {}

    async def _ask_for_more(self, keyboard: Keyboard, question: Question) -> tuple[str, Body]:
        limit = question.pending["limit"]
        offer = questions.offer(*question)
        offered = amounts.in_words({limit: offer}, self._waits.currency)
        lines = _introduction(question)
        while True:
            typed = await keyboard.ask(lines, f"How much more? y grants {offered}, n denies [y/n/AMOUNT] ")
            if typed is None or typed.lower() in _NO:
                return "deny", {}
            if typed.lower() in _YES:
                typed = offer
            problem = self._problem_with(typed, question)
            if not problem:
                return "grant", {limit: typed}
            lines = [f"runbrake: {problem}"]

    def _problem_with(self, amount: str, question: Question) -> str | None:
        least = questions.least(question.pending)
        try:
            if self._read(amount, question) >= self._read(least, question):
                return None
        except ValidationError as error:
            first = error.errors()[0]
            # A mistake with no place is that the grant adds nothing.
            if first["loc"]:
                return first["msg"].removeprefix("Value error, ")
        return f"that is too little: it needs at least {least}"

    def _read(self, amount: str, question: Question) -> float:
        limit = question.pending["limit"]
        grant = Grant.model_validate({limit: amount}, context={"currency": self._waits.currency})
        value: float = getattr(grant, limit)
        return value

    async def _act(self, trajectory: str, action: str, body: Body) -> None:
        try:
            await asyncio.to_thread(self._api.of_trajectory, trajectory, action, body)
        except ApiError as error:
            # The wait may have timed out just as the answer came.
            print_message(str(error))


def _introduction(question: Question) -> list[str]:
    """The agent may have left a line unfinished, so this starts a new one."""
    first, *rest = questions.lines(*question)
    return ["", f"runbrake: {first}", *rest]
