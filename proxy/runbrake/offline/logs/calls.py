"""A model call as any log tells of it, and the steps that a run of such calls makes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.core.events import PrefixChange
from runbrake.core.replies import Said
from runbrake.core.types import Usage, digest
from runbrake.formats import reported_cost
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import Json, dumps
from runbrake.history import reading
from runbrake.history.conversation import Conversation
from runbrake.history.text_actions import Actions
from runbrake.offline import recordings
from runbrake.offline.logs import messages
from runbrake.offline.recordings import NO_MODEL, Recording, Step


@dataclass
class LoggedCall:
    """One model call. Its messages are as `messages` builds them."""

    news: list[Json] = field(default_factory=list)
    """What its request added to the conversation's previous request and reply."""
    reply: Json | None = None
    """It is None if the log left the reply out."""
    usage: Usage | None = None
    model: str = ""
    at: float = 0
    ended: float = 0
    usd: Decimal | None = None
    """The cost that the log reports."""
    agent: str = ""
    """Its conversation. That of the run's first main one is empty."""
    is_main: bool = True
    is_step: bool = True
    """A call that the agent's harness makes for itself, such as a compaction, is paid for and is no step."""
    may_be_final: bool = True
    """Nothing says that the model meant to go on."""
    results: list[Json] = field(default_factory=list)
    """The results of its own calls, where the log has them apart from the next request."""
    offered: frozenset[str] | None = None
    tools: str = ""
    """This and `instructions` are digests, and are empty if the log does not tell."""
    instructions: str = ""
    has_new_history: bool = False
    """Earlier messages were changed or dropped since the conversation's previous call."""

    @property
    def is_final(self) -> bool:
        return self.may_be_final and not (self.reply and self.reply["tool_calls"])


def usd(value: object) -> Decimal | None:
    """Read a reported cost. Writers put 0 for a model that they cannot price, so that is no report."""
    reported = reported_cost.in_usage({"cost": value})
    if not reported or not reported.usd:
        return None
    return reported.usd


def recording(name: str, calls: Sequence[LoggedCall], dollar: Decimal | None) -> Recording:
    """Make a recording of one run's calls. `dollar` is the worth of one USD in the config's currency, if known."""
    if all(call.at for call in calls):
        calls = sorted(calls, key=lambda call: call.at)
    model = next((call.model for call in calls if call.is_main and call.model), NO_MODEL)
    return Recording(name, partial(_steps, calls, dollar), model=model)


def _steps(calls: Sequence[LoggedCall], dollar: Decimal | None, policy: Policy) -> Iterator[Step]:
    actions = Actions(policy.text_actions) if policy.text_actions else None
    threads = defaultdict[str, _Thread](partial(_Thread, actions))
    # A sub-agent's log may be read without its parent's, and is then the run.
    has_a_main_agent = any(call.is_main for call in calls)
    now = next((call.at for call in calls if call.at), 0)
    for number, call in enumerate(calls):
        now = call.at or now
        step = threads[call.agent].step(call, str(number))
        is_main = call.is_main if has_a_main_agent else call.agent == calls[0].agent
        step = step._replace(at=now, ended=max(now, call.ended), is_main=is_main)
        if call.usd is not None and dollar:
            step = step._replace(cost=round(call.usd * dollar * money.UNIT), is_cost_fixed=True)
        yield step


class _Thread:
    """Follows one conversation. The rules read only a request's last turn and what follows it, so only that is kept."""

    def __init__(self, actions: Actions | None) -> None:
        self._actions = actions
        self._previous: LoggedCall | None = None
        self._turn: Json | None = None
        self._news: list[Json] = []
        self._characters = 0

    def step(self, call: LoggedCall, key: str) -> Step:
        """Make the step of the conversation's next call. `key` is unique in the run."""
        self._news += call.news
        if call.has_new_history:
            self._characters = 0
        self._characters += sum(map(recordings.characters, call.news))
        written = recordings.characters(call.reply or {})
        step = Step(
            Said([], "", final=False, is_step=False),
            call.usage or recordings.estimate(self._characters, written),
            call.model or NO_MODEL,
            agent=call.agent,
            offered=call.offered,
            is_usage_estimated=call.usage is None,
        )
        if not call.is_step:
            return step

        step = self._with_request(step, key)._replace(prefix_change=self._change_in(call))
        self._previous = call
        self._news = []
        self._characters += written
        return self._with_reply(step, call, key)

    def _change_in(self, call: LoggedCall) -> PrefixChange:
        previous = self._previous
        if not previous:
            return ""
        if call.tools and previous.tools and call.tools != previous.tools:
            return "tools"
        if call.instructions and previous.instructions and call.instructions != previous.instructions:
            return "instructions"
        if call.has_new_history:
            return "history"
        return ""

    def _with_request(self, step: Step, key: str) -> Step:
        turns = [self._turn] if self._turn else []
        others = [message for message in self._news if message["role"] != "tool"]
        history = [*turns, *self._results(), *others]
        if not history:
            return step
        request = Conversation(CHAT, Body(dumps({"messages": history}), NO_MODEL))
        answers = reading.answers(request, self._actions)
        if not answers and self._turn:
            # The run went on, so the calls are over, though the log does not say what came of them.
            answers = [reading.Answer(call, None) for call in CHAT.calls(self._turn)]
        return recordings.with_answers(step, answers)._replace(user=reading.user_message(request, key))

    def _results(self) -> list[Json]:
        """Return the results of the last turn. The request has what the model read, but often not that it failed."""
        logged_apart = self._previous.results if self._previous else []
        failed = {result["tool_call_id"] for result in logged_apart if result["is_error"]} - {""}
        results = []
        for message in [*self._news, *logged_apart]:
            if message["role"] != "tool" or message["content"] is None:
                continue
            if message["tool_call_id"] in failed:
                message = message | {"is_error": True}
            results.append(message)
        return results

    def _with_reply(self, step: Step, call: LoggedCall, key: str) -> Step:
        """What the log left out is given a text of its own, so that no rule takes it for a repeat."""
        if not call.reply:
            self._turn = None
            return step._replace(said=Said([], digest(key), call.is_final), lacks_content=True)

        written = []
        calls = []
        for place, each in enumerate(call.reply["tool_calls"]):
            if messages.is_unrecorded(each):
                stand_in = messages.call(each["id"], each["function"]["name"], digest(key, str(place)))
                written.append(stand_in)
                calls.append(replace(CHAT.read_call(stand_in), sent=None, form="unrecorded"))
            else:
                written.append(each)
                calls.append(CHAT.read_call(each))
        text = call.reply["content"]
        self._turn = messages.turn(text, written)
        said = reading.said(calls, text, call.may_be_final, self._actions)
        return step._replace(said=said, lacks_content=any(each.form == "unrecorded" for each in calls))
