"""Finds the trajectory of a request that names none, by notes in the store's index.

A delivered reply is offered under the keys that its continuation will have (`open:`). Each offer is taken once, so two
runs that are word for word the same are still two trajectories. A taken offer leaves notes for a second request that
continues the same turn (`taken:`, `edited:`), and for the same request sent again (`again:`). An opening request that
failed leaves one for its retry (`failed:`), and a granted call one for its request to a tool endpoint (`call:`).
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from runbrake.core import endpoint
from runbrake.core.state.failures import LIFT_SECONDS
from runbrake.core.types import Call, digest
from runbrake.history.conversation import Conversation, is_unique
from runbrake.history.lineage import Delivered, Lineage
from runbrake.relay import headers
from runbrake.relay.context import RequestContext
from runbrake.store.base import MAX_NOTES, Store, StoreError

MAX_CANDIDATES = 8
"""How many trajectories are tried for one tool call, under each of its keys."""


def lineage_of(context: RequestContext, conversation: Conversation) -> Lineage | None:
    """Return the evidence to infer by, or None if the request names its trajectory."""
    context.check_identified()
    if context.is_identified:
        return None
    request = context.request
    credentials = [request.headers.get(name, "") for name in headers.CREDENTIALS]
    return Lineage(conversation, digest(context.target.name, *credentials, request.query.get("key", "")))


@asynccontextmanager
async def _index(context: RequestContext) -> AsyncIterator[Store]:
    """If the store fails and the operator allows that, the block is left early, and the request opens a trajectory."""
    journal = context.services.journal
    try:
        async with journal.health.watch():
            await journal.index.flush()
            yield journal.store
    except StoreError:
        if not context.services.allow_on_store_error:
            raise


def _in(context: RequestContext, seconds: float) -> float:
    return context.services.journal.clock() + seconds


# Requests to a model


async def join(context: RequestContext, lineage: Lineage, *, take: bool) -> None:
    """Without `take`, the offer is left for the request that really continues the run."""
    services = context.services
    found = None
    evidence = lineage.continues()
    if not (services.journal.health.failing and services.allow_on_store_error):
        async with _index(context) as store:
            found = await _Search(context, store, lineage, take).run(evidence)
    if found:
        context.join(found)
    if take:
        services.on_unidentified(not found and bool(evidence))


class _Search:
    def __init__(self, context: RequestContext, store: Store, lineage: Lineage, take: bool) -> None:
        self._context = context
        self._store = store
        self._lineage = lineage
        self._take = take

    async def run(self, evidence: list[list[str]]) -> str | None:
        found = None
        if evidence:
            found = await self._by_evidence(evidence, self._lineage.may_branch)
        elif self._take and _bounds_retries(self._context):
            found = await self._store.take_note(f"failed:{self._lineage.request}")
        return found or await self._by_scratchpad()

    async def _by_scratchpad(self) -> str | None:
        longest_first = self._lineage.scratchpad_buckets()[::-1]
        entries = await asyncio.gather(*(self._store.notes(key, MAX_NOTES) for key in longest_first))
        for key, candidates in zip(longest_first, entries, strict=True):
            evidence = self._lineage.scratchpad_continues(key, candidates)
            if evidence:
                found = await self._by_evidence(evidence, may_branch=False)
                if found:
                    return found
        return None

    async def _by_evidence(self, evidence: list[list[str]], may_branch: bool) -> str | None:
        again = f"again:{self._lineage.request}"
        # An SDK's retry belongs where its first try went, even if a twin run has an offer open.
        if self._context.request.headers.get("x-stainless-retry-count", "0") != "0":
            found = await self._newest(again)
            if found:
                return found
        for keys in evidence:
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
            expires = _in(self._context, self._context.config.trajectories.keep)
            await self._store.note([(again, found), (f"taken:{key}", found)], expires)
        return found

    async def _newest(self, key: str) -> str | None:
        notes = await self._store.notes(key, 1)
        return notes[0] if notes else None


async def offer(context: RequestContext, lineage: Lineage | None, reply: Delivered, granted: Sequence[Call]) -> None:
    """Leave the notes for a reply that is about to be delivered."""
    index = context.services.journal.index
    settings = context.config.trajectories
    if lineage:
        await index.add(_notes_for_a_continuation(context, lineage, reply), _in(context, settings.keep))
    if granted and settings.missing == "infer" and context.config.has_tool_endpoints:
        notes = [(key, context.trajectory) for call in granted for key in _call_keys(call)]
        await index.add(notes, _in(context, settings.idle))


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


async def offer_failure(context: RequestContext, lineage: Lineage | None) -> None:
    """An opening request continues nothing, so only its failure ties the next try to it."""
    if lineage and _bounds_retries(context) and not lineage.continues():
        note = (f"failed:{lineage.request}", context.trajectory)
        await context.services.journal.index.add([note], _in(context, LIFT_SECONDS))


def _bounds_retries(context: RequestContext) -> bool:
    return any(policy.limits.retries is not None for policy in context.config.policies)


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
    async with _index(context) as store:
        found = await _holder_of_grant(context, store, call, resumes)
    if found:
        context.join(found)
    context.services.on_unidentified(not found)


async def _holder_of_grant(context: RequestContext, store: Store, call: Call, resumes: bool) -> str | None:
    async def has_grant(trajectory: str) -> bool:
        grant = await context.services.journal.decide(
            trajectory, lambda transaction: endpoint.claimable_grant(transaction.state, call, resumes)
        )
        return grant is not None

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
    # The same call comes again after a redirect, or with input that the tool asked for.
    for candidate in await store.notes(taken, MAX_CANDIDATES):
        if await has_grant(candidate):
            return candidate
    return None
