"""A trajectory's conversations, each with what it has used."""

from collections.abc import Iterable
from dataclasses import dataclass

from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.conversations import shown_id


@dataclass
class Row:
    id: str
    role: str = "main"
    joined_by: str = "first"
    steps: int = 0
    cost: int = 0


def of(records: Iterable[ev.Record]) -> list[Row]:
    """Return the conversations in the order in which they opened. Their steps and costs add up to the trajectory's."""
    rows: dict[str, Row] = {}
    by_key: dict[str, str] = {}
    """The conversation of each step and each grant."""
    state = State()
    main = ""
    for record in records:
        for event in record.events:
            conversation = ""
            match event:
                case ev.ConversationJoined():
                    row = Row(shown_id(event.conversation), event.role, event.joined_by)
                    rows.setdefault(event.conversation, row)
                case ev.StepAdmitted():
                    conversation = by_key[event.step] = main if event.purpose == "critic" else event.conversation
                    if event.is_step and state.conversations.role_of(conversation) == "main":
                        main = conversation
                case ev.CallGranted():
                    conversation = by_key[event.grant] = event.agent
                case ev.StepSettled():
                    conversation = by_key.get(event.step, "")
                case ev.CallSettled():
                    conversation = by_key.get(event.grant, "")
                case ev.GrantsReleased() if event.grants:
                    conversation = by_key.get(event.grants[0], "")

            # The state has the rules for what counts, so each event is booked by what it changes there.
            steps, cost = _used(state)
            state.apply(event, record.at)
            steps_after, cost_after = _used(state)
            if (steps_after, cost_after) != (steps, cost):
                row = rows.setdefault(conversation, _unrecorded(conversation))
                row.steps += steps_after - steps
                row.cost += cost_after - cost
    return list(rows.values())


def _used(state: State) -> tuple[int, int]:
    if state.earlier:
        return state.earlier.steps + state.money.steps, state.earlier.cost + state.cost
    return state.money.steps, state.cost


def _unrecorded(conversation: str) -> Row:
    """An older release records no conversation, and neither does a tool endpoint. Only a client names a sub-agent."""
    if conversation:
        return Row(conversation, "sub_agent", "id")
    return Row(shown_id(conversation))
