"""Decides which of a trajectory's conversations a request belongs to, or what role a new one has.

This is the same whether the request names its trajectory or was related to it. It errs towards the main conversation
and towards one that is known, since the critic passes over any other, and a new one starts its loop counts afresh.
The first row that fits decides:

    the request                                                         its conversation
    is labelled by its client                                           that sub-agent, or the asides
    holds a turn of a conversation, under the same instructions         that one
    claims an open call's argument                                      a new sub-agent
    takes over from an open call                                        that agent's earlier one, or a new one
    is the trajectory's first                                           the first
    holds a turn of a conversation, or opens as it did, as that agent   that one
    is a summariser's                                                   a new one on the side
    holds a turn, and only its instructions or its tools have changed   that one
    may be from an agent that writes each request afresh                that agent's
    is any other                                                        a new one
"""

from itertools import islice
from typing import NamedTuple

from runbrake.core.calls import call_key
from runbrake.core.events import ConversationJoined, JoinedBy, Role, Setup
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import State
from runbrake.core.state.conversations import MAX_CONVERSATIONS, Known
from runbrake.core.state.grants import ACTIVE, number_of
from runbrake.core.state.history import Place
from runbrake.core.transaction import Transaction
from runbrake.history import claims, digests
from runbrake.history.claims import Claim
from runbrake.history.conversation import MAX_FOREIGN_TURNS, random_runs
from runbrake.history.profile import Profile
from runbrake.history.sender import Sender

ASIDES = "asides"
"""The id of the conversation that has all the requests which the client labels as no step."""


class Placement(NamedTuple):
    conversation: str
    role: Role
    joined_by: JoinedBy
    claims: tuple[str, ...] = ()


class EvidenceTaken(Fault):
    """What related the request no longer holds, so it must open a trajectory of its own."""

    def __init__(self) -> None:
        super().__init__(Cause.CONFLICT, "another request has taken what this one was related by")


def place(transaction: Transaction, profile: Profile, sender: Sender, is_step: bool) -> Placement:
    """Return the request's conversation, and record it if it is new or makes a claim."""
    state = transaction.state
    placement = _Search(state, profile, sender).run(is_step)
    conversations = state.conversations
    is_new = placement.conversation not in conversations.known
    names_the_first_user = bool(profile.end_user and not conversations.end_user)
    # No limit ends the requests to a stopped trajectory, so they must not fill its log.
    is_flooded = state.status.final_stop and conversations.count >= MAX_CONVERSATIONS
    if (is_new or placement.claims or names_the_first_user) and not is_flooded:
        joined = ConversationJoined(
            placement.conversation,
            placement.role,
            placement.joined_by,
            sender.caller,
            profile.end_user,
            profile.setup,
            profile.task,
            profile.task_start,
            profile.users,
            placement.claims,
        )
        transaction.add(joined)
    return placement


def is_known(state: State, profile: Profile) -> bool:
    """Tell whether a request that names this trajectory goes on with a conversation that it has seen."""
    search = _Search(state, profile, Sender())
    return bool(search.source() or search.same_opening())


def has_not_begun(state: State) -> bool:
    """Tell whether the trajectory's first request has failed, and nothing has followed."""
    return bool(state.status.policy) and not (state.totals().steps or state.money.flights or state.status.final_stop)


def _has_only_drifted(before: Setup, now: Setup) -> bool:
    """An agent's instructions may change as it works, and so may its tools. It takes both to make another agent."""
    return before.tools == now.tools or before.instructions == now.instructions


class _Search:
    def __init__(self, state: State, profile: Profile, sender: Sender) -> None:
        self._state = state
        self._profile = profile
        self._sender = sender
        self._known = state.conversations.known

    def run(self, is_step: bool) -> Placement:
        sender = self._sender
        if sender.is_related and self._is_no_longer_related():
            raise EvidenceTaken
        if sender.sub_agent:
            return Placement(sender.sub_agent, "sub_agent", sender.joined_by)
        if not is_step:
            return Placement(ASIDES, "side", sender.joined_by)

        source = self.source()
        # This is nearly every request, and it needs no look at the tools.
        if source and sender.may_continue(source) and self._has_the_instructions_of(source):
            return self._go_on_from(source)
        claimed = self._by_a_claim(source)
        if claimed:
            return claimed
        if sender.joined_by in ("argument", "handoff"):
            raise EvidenceTaken
        if not any(known.role == "main" for known in self._known.values()):
            return Placement("", "main", "first")
        return self._without_a_claim(source)

    def _is_no_longer_related(self) -> bool:
        # A note that was left before any end user was named says nothing of the one who has joined since.
        end_users = {self._profile.end_user, self._state.conversations.end_user} - {""}
        return len(end_users) > 1 or (self._sender.joined_by == "retry" and not has_not_begun(self._state))

    # The conversation whose turn the request holds

    def source(self) -> Known | None:
        conversation = self._profile.conversation
        if conversation.parent:
            return self._asker_of({call_key(call_id) for call_id in conversation.parent_results()})
        known = self._known
        for turn in islice(conversation.turns_backwards(), MAX_FOREIGN_TURNS + 1):
            found = [known[place.conversation] for place in self._places(turn) if place.conversation in known]
            # Several conversations may have had the same short reply.
            if len(found) > 1 and len({each.id for each in found}) > 1:
                found = [each for each in found if each.task == self._profile.task] or found
            if found:
                return found[-1]
        return None

    def _places(self, turn: int) -> list[Place]:
        places: list[Place] = []
        for each in digests.of_turn(self._profile.conversation, turn):
            places += self._state.history.turns.get(each, ())
        return places

    def _asker_of(self, call_ids: set[str]) -> Known | None:
        calls = self._state.calls
        asked = [grant for grant in calls.candidates(ACTIVE) if grant.event.call_id in call_ids]
        for call_id in call_ids:
            asked += calls.waiting_with_id(call_id)[-1:]
        if not asked:
            return None
        return self._known.get(max(asked, key=number_of).event.agent)

    def _has_the_instructions_of(self, known: Known) -> bool:
        instructions = self._profile.instructions
        # The provider keeps the system messages of a chain.
        if self._profile.conversation.parent and not instructions:
            return True
        return instructions == known.setup.instructions

    def _go_on_from(self, source: Known) -> Placement:
        """An opening with no evidence is first taken for an agent that keeps no history. Its next request tells."""
        profile = self._profile
        turn = profile.conversation.last_turn
        is_its_second = turn is not None and Place(turn, 0, source.id) in self._places(turn)
        if is_its_second and self._sender.is_identified and profile.task != source.task:
            return self._again(self.same_opening()) or self._new(source.role)
        return Placement(source.id, source.role, self._sender.joined_by)

    # Open calls

    def _by_a_claim(self, source: Known | None) -> Placement | None:
        state, profile, sender = self._state, self._profile, self._sender
        if sender.joined_by == "continuation":
            return None
        if not source and (profile.is_an_opening or not self.same_opening()):
            for claim in claims.free(state, profile, claims.on_arguments(state, profile), sender.is_resent):
                return self._as_a_delegate(claim)
        if sender.joined_by not in ("id", "restart"):
            for claim in claims.free(state, profile, claims.on_handoffs(state, profile), sender.is_resent):
                return self._as_the_next_agent(claim)
        return None

    def _as_a_delegate(self, claim: Claim) -> Placement:
        asker = self._known[claim.grant.agent]
        if self._retells_its_own_call(asker, claim):
            return Placement(asker.id, asker.role, "argument", claim.keys)
        role: Role = "sub_agent"
        # A call may be how an agent gives its answer, and what starts from that is the next task.
        if (claim.grant.handover and claim.grant.handover.is_an_answer) or self._state.status.answered:
            role = asker.role
        earlier = self._state.conversations.claims
        first_try = None
        if all(key in earlier for key in claim.keys):
            first_try = self._known.get(earlier[claim.keys[0]])
        if first_try and not self._sender.may_continue(first_try):
            first_try = None
        placement = self._again(first_try) or self._new(role)
        return placement._replace(joined_by="argument", claims=claim.keys)

    def _retells_its_own_call(self, asker: Known, claim: Claim) -> bool:
        """An agent that writes each request afresh has its last call among its notes. One that calls itself has not."""
        if not self._is_the_agent_of(asker):
            return False
        if asker.task_start == self._profile.task_start and not asker.keeps_history:
            return True
        is_a_small_part = 2 * sum(each.length for each in claim.arguments) < len(self._profile.task_text)
        return is_a_small_part and asker.setup.is_like(self._profile.setup)

    def _as_the_next_agent(self, claim: Claim) -> Placement:
        placement = self._again(self.same_opening()) or self._new(self._known[claim.grant.agent].role)
        return placement._replace(joined_by="handoff", claims=claim.keys)

    # All else

    def _without_a_claim(self, source: Known | None) -> Placement:
        setup = self._profile.setup
        continued = source if source and self._sender.may_continue(source) else None
        if continued and continued.setup.is_like(setup):
            return self._go_on_from(continued)
        same = self.same_opening()
        if same:
            return Placement(same.id, same.role, self._sender.joined_by)
        if self._is_a_summariser(source):
            return self._new("side")
        if continued and continued.role != "side" and _has_only_drifted(continued.setup, setup):
            return self._go_on_from(continued)
        if not source:
            restated = self._restated()
            if restated:
                return Placement(restated.id, restated.role, self._sender.joined_by)
        return self._new(self._inherited_role(source))

    def _latest_first(self) -> list[Known]:
        return [known for known in reversed(self._known.values()) if known.id != ASIDES]

    def same_opening(self) -> Known | None:
        profile = self._profile
        for known in self._latest_first():
            if known.task == profile.task and self._sender.may_continue(known) and known.setup.is_like(profile.setup):
                return known
        return None

    def _is_a_summariser(self, source: Known | None) -> bool:
        """A summariser is asked about the work of an agent that has tools. It has none, and other instructions."""
        profile = self._profile
        if profile.setup.tools or not profile.conversation.ends_with_a_user():
            return False
        agents = [known for known in self._latest_first() if known.role != "side"]
        call_ids = self._state.calls.tool_by_call_id
        if not any(call_ids) and not any(known.setup.tools for known in agents):
            return False
        if any(known.setup.instructions == profile.instructions != "" for known in agents):
            return False
        # After an answer, what reads the work is the next task. After a stop, it is the user's next message.
        is_mid_task = not self._state.outcome
        if source:
            return is_mid_task and bool(profile.instructions)
        if any(known.task_start == profile.task_start for known in agents):
            return False
        delivered = random_runs(" ".join(call_ids))
        if not set(profile.call_ids_in_text).isdisjoint(delivered):
            return True
        return is_mid_task and self._sender.joined_by in ("call_id", "quote")

    def _is_the_agent_of(self, known: Known) -> bool:
        """Tell whether the request has that conversation's tools or its instructions, and may come from its caller."""
        setup = self._profile.setup
        has_its_tools = bool(setup.tools) and setup.tools == known.setup.tools
        has_instructions = bool(setup.instructions or self._profile.conversation.parent)
        has_its_instructions = has_instructions and self._has_the_instructions_of(known)
        return self._sender.may_continue(known) and (
            has_its_tools or has_its_instructions or setup.is_like(known.setup)
        )

    def _restated(self) -> Known | None:
        """Find the agent that may have written this request afresh, with no turn that shows where it belongs."""
        profile, sender = self._profile, self._sender
        goes_on = sender.joined_by == "continuation" or (sender.is_identified and not profile.is_an_opening)
        for known in filter(self._is_the_agent_of, self._latest_first()):
            if goes_on:
                return known
            # Where an agent's requests otherwise hold their history, one that does not is a new task.
            if known.keeps_history or known.role == "side":
                continue
            if known.task_start == profile.task_start or (sender.is_identified and known.role == "main"):
                return known
        return None

    def _inherited_role(self, source: Known | None) -> Role:
        """A sub-agent stays one on a fallback model, after its history is compacted, and when it hands off."""
        roles = {known.role for known in self._latest_first() if known.setup.is_like(self._profile.setup)}
        if "main" in roles:
            return "main"
        if "sub_agent" in roles or (source and source.role == "sub_agent"):
            return "sub_agent"
        return "main"

    def _again(self, known: Known | None) -> Placement | None:
        if not known:
            return None
        return Placement(known.id, known.role, self._sender.joined_by)

    def _new(self, role: Role) -> Placement:
        return Placement(str(self._state.conversations.count + 1), role, self._sender.joined_by)
