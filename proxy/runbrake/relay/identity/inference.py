"""Finds the trajectory of a request that names none, by notes in the store's index.

A delivered reply is offered under the keys that its continuation will have (`open:`). Each offer is taken once, so two
runs that are word for word the same are still two trajectories. A taken offer leaves notes for a second request that
continues the same turn (`taken:`, `edited:`), and for the same request sent again (`again:`). An opening request that
failed leaves one for its retry (`failed:`), and a granted call one for its request to a tool endpoint (`call:`).

A model request that continues nothing may still be related to a trajectory, which is the job of `relating`.
"""

from collections.abc import Sequence

from runbrake.core import approvals, endpoint
from runbrake.core.events import JoinedBy
from runbrake.core.state.failures import LIFT_SECONDS
from runbrake.core.types import Call, digest
from runbrake.history.conversation import is_unique
from runbrake.history.lineage import Delivered, Lineage
from runbrake.history.weighing import Finding
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import earlier_edits, index, relating, resending
from runbrake.relay.identity.clues import Clues
from runbrake.store.base import MAX_NOTES, Store

MAX_CANDIDATES = 8
"""How many trajectories are tried for one tool call, under each of its keys."""


def _in(context: RequestContext, seconds: float) -> float:
    return context.services.journal.clock() + seconds


# Requests to a model


async def join(context: RequestContext, clues: Clues, *, take: bool) -> JoinedBy:
    """Put the request in the trajectory that it continues or is related to, and say how it came there.

    Without `take`, the offer is left for the request that really continues the run.
    """
    finding = Finding()
    keys = clues.lineage.continues()
    if not index.is_bypassed(context):
        with index.bearing_an_outage(context):
            finding = await _Search(context, clues, take).run(keys)
    if finding.trajectory:
        context.join(finding.trajectory)
    if take:
        context.services.on_unidentified(not finding.trajectory and (finding.is_lost or bool(keys)))
    return finding.joined_by


class _Search:
    def __init__(self, context: RequestContext, clues: Clues, take: bool) -> None:
        self._context = context
        self._store = context.services.journal.store
        self._clues = clues
        self._lineage = clues.lineage
        self._take = take

    async def run(self, keys: list[list[str]]) -> Finding:
        async with index.reading(self._context):
            found = await self._by_its_last_turn(keys)
        if found:
            return Finding(found, "continuation")

        # One read serves both of the ways that are left.
        wanted = dict.fromkeys(self._lineage.scratchpad_buckets(), MAX_NOTES)
        if self._take:
            wanted |= await relating.wanted(self._context, self._clues)
        async with index.reading(self._context):
            notes = await self._store.notes_under(wanted)
            found = await self._by_scratchpad(notes)
        if found:
            return Finding(found, "continuation")
        if not self._take:
            return Finding()
        return await relating.follow(self._context, self._clues, notes)

    async def _by_its_last_turn(self, keys: list[list[str]]) -> str | None:
        if keys:
            return await self._by_keys(keys, self._lineage.may_branch) or await self._by_an_earlier_turn()
        if not self._take:
            return None
        found = await resending.find(self._context, self._clues)
        if not found and _bounds_retries(self._context):
            return await self._store.take_note(f"failed:{self._lineage.request}")
        return found

    async def _by_an_earlier_turn(self) -> str | None:
        """Only an open offer counts here. One that is taken shows that the run went on in another way."""
        keys = self._lineage.continues_earlier()
        if not keys:
            return None
        offered = await self._store.notes_under({f"open:{key}": 1 for key in keys})
        for key in keys:
            if f"open:{key}" in offered:
                return await self._open_offer(key, f"again:{self._lineage.request}")
        return None

    async def _by_scratchpad(self, notes: dict[str, list[str]]) -> str | None:
        for bucket in reversed(self._lineage.scratchpad_buckets()):
            keys = self._lineage.scratchpad_continues(bucket, notes.get(bucket, []))
            if keys:
                found = await self._by_keys(keys, may_branch=False)
                if found:
                    return found
        return None

    async def _by_keys(self, groups: list[list[str]], may_branch: bool) -> str | None:
        again = f"again:{self._lineage.request}"
        # An SDK's retry belongs where its first try went, even if a twin run has an offer open.
        if self._clues.is_resent:
            found = await self._newest(again)
            if found:
                return found
        for keys in groups:
            for key in keys:
                found = await self._open_offer(key, again)
                if found:
                    return found
            # Weaker evidence could lead to another run's offer, where two runs have the same ids.
            for key in keys:
                found = await self._newest(f"taken:{key}" if may_branch else f"edited:{key}")
                if found:
                    return await self._newest(again) or found
        return await self._newest(again)

    async def _open_offer(self, key: str, again: str) -> str | None:
        if not self._take:
            return await self._newest(f"open:{key}")
        found = await self._store.take_note(f"open:{key}")
        if found:
            expires = _in(self._context, self._context.config.trajectories.lifetime)
            await self._store.note([(again, found), (f"taken:{key}", found)], expires)
        return found

    async def _newest(self, key: str) -> str | None:
        notes = await self._store.notes(key, 1)
        return notes[0] if notes else None


async def offer(context: RequestContext, clues: Clues, reply: Delivered, granted: Sequence[Call], request: str) -> None:
    """Leave the notes for a reply that is about to be delivered. They go to the store together."""
    settings = context.config.trajectories
    if context.is_identified:
        notes = earlier_edits.notes_for(context, clues, reply)
    else:
        notes = _notes_for_a_continuation(context, clues.lineage, reply)
    batches = [(notes, settings.lifetime), relating.notes_for(context, clues, reply, request, len(granted))]
    if settings.missing == "infer" and context.config.has_tool_endpoints:
        batches.append(([(key, context.trajectory) for call in granted for key in _call_keys(call)], settings.idle))

    await context.services.journal.index.add_all(batches)


def _notes_for_a_continuation(context: RequestContext, lineage: Lineage, reply: Delivered) -> list[tuple[str, str]]:
    trajectory = context.trajectory
    notes = [(f"open:{key}", trajectory) for key in lineage.offers(reply)]
    # A branch from a reply that was edited cannot do without its trajectory's edit.
    if reply.id in context.state.history.chains:
        notes.append((f"edited:{lineage.of_reply(reply.id)}", trajectory))
    scratchpad = lineage.scratchpad_offer(reply)
    if scratchpad:
        notes += [scratchpad, (f"open:{digest(*scratchpad)}", trajectory)]
    return notes


async def offer_failure(context: RequestContext, clues: Clues) -> None:
    """Tie a failed request to what may follow: a turn that its client makes up or, for an opening, its next try."""
    if context.is_identified:
        return
    notes = [(f"open:{clues.lineage.of_a_failure()}", context.trajectory)]
    if _bounds_retries(context) and not clues.lineage.continues():
        notes.append((f"failed:{clues.lineage.request}", context.trajectory))
    await context.services.journal.index.add(notes, LIFT_SECONDS)
    await relating.offer_failure(context, clues)


def _bounds_retries(context: RequestContext) -> bool:
    return any(limits.retries is not None for limits in context.config.all_limits)


# Requests to a tool endpoint


def _call_keys(call: Call) -> list[str]:
    """Return the keys of a granted call, the strongest first."""
    keys = [call.fingerprint, digest(call.tool)]
    if is_unique(call):
        keys.insert(0, digest("id", call.id))
    return [f"call:{key}" for key in keys]


async def join_call(context: RequestContext, call: Call, resumes: bool) -> None:
    """Put a request to a tool endpoint in a trajectory that holds a grant for it."""
    found = None
    with index.bearing_an_outage(context):
        async with index.reading(context) as store:
            found = await _holder_of_grant(context, store, call, resumes)
    if found:
        context.join(found)
    context.services.on_unidentified(not found)


async def offer_waiting_call(context: RequestContext, call: Call) -> None:
    """Leave the note for a call that begins to wait for a person, in case its client sends it again."""
    if not context.is_identified:
        note = (f"asked:{call.fingerprint}", context.trajectory)
        await context.services.journal.index.add([note], context.config.trajectories.lifetime)


async def _holder_of_grant(context: RequestContext, store: Store, call: Call, resumes: bool) -> str | None:
    async def has_grant(trajectory: str) -> bool:
        state = await context.services.journal.decide(trajectory, lambda transaction: transaction.state)
        upstream = context.target.name
        return bool(endpoint.claimable_grant(state, call, resumes, upstream)) or approvals.is_known(
            state, call, upstream
        )

    keys = _call_keys(call)
    taken = f"taken:{keys[0]}"
    for key in keys:
        for _ in range(MAX_CANDIDATES):
            candidate = await store.take_note(key)
            if not candidate:
                break
            if await has_grant(candidate):
                await store.note([(taken, candidate)], _in(context, context.config.trajectories.idle))
                return candidate
    # The same call comes again after a redirect, with input that the tool asked for, or after a wait for approval.
    earlier = await store.notes(taken, MAX_CANDIDATES)
    if context.config.asks_people:
        earlier = await store.notes(f"asked:{call.fingerprint}", MAX_CANDIDATES) + earlier
    for candidate in earlier:
        if await has_grant(candidate):
            return candidate
    return None
