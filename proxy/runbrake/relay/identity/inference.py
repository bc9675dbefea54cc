"""Finds the trajectory of a request that names none.

A delivered reply is offered under the keys that its continuation will have. Each offer is taken once, so two runs that
are word for word the same are still two trajectories.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from runbrake.config.schema import MODEL_KINDS
from runbrake.core import endpoint
from runbrake.core.state.failures import LIFT_SECONDS
from runbrake.core.types import Call, digest
from runbrake.history.conversation import Conversation, is_unique
from runbrake.history.lineage import Delivered, Lineage
from runbrake.relay import headers
from runbrake.relay.context import RequestContext
from runbrake.store.base import MAX_NOTES, Store, StoreError

MAX_CANDIDATES = 8
"""Trajectories that are tried for one tool call, under each of its keys."""


def lineage_of(context: RequestContext, conversation: Conversation) -> Lineage | None:
    """None for a request that names its trajectory."""
    if context.is_identified():
        return None
    request = context.request
    credentials = [request.headers.get(name, "") for name in headers.CREDENTIALS] + [request.query.get("key", "")]
    return Lineage(conversation, digest(context.target.name, *credentials))


@asynccontextmanager
async def _index(context: RequestContext) -> AsyncIterator[Store]:
    journal = context.services.journal
    try:
        async with journal.health.watch():
            await journal.index.flush()
            yield journal.store
    except StoreError:
        if not context.services.allow_on_store_error:
            raise


async def join(context: RequestContext, conversation: Conversation, lineage: Lineage, *, take: bool = True) -> None:
    """Without `take`, the offer is left for the request that really continues the run."""
    found, evidence = None, lineage.continues()
    if not (context.services.journal.health.failing and context.services.allow_on_store_error):
        async with _index(context) as store:
            found = await _find(context, store, lineage, evidence, take, lineage.may_branch)
            if take and not (found or evidence) and _bounds_retries(context):
                found = await store.take_note(f"failed:{lineage.request}")
            shelves = [] if found else lineage.pad_shelves()[::-1]
            for shelf, entries in zip(
                shelves, await asyncio.gather(*(store.notes(s, MAX_NOTES) for s in shelves)), strict=True
            ):
                found = found or await _find(
                    context, store, lineage, lineage.pad_continues(shelf, entries), take, False
                )
    context.writer.trajectory = found or context.trajectory
    if take:
        context.services.on_unidentified(not found and bool(evidence))


async def _find(
    context: RequestContext, store: Store, lineage: Lineage, evidence: list[list[str]], take: bool, may_branch: bool
) -> str | None:
    async def newest(key: str) -> str | None:
        return next(iter(await store.notes(key, 1)), None)

    if not evidence:
        return None
    again = f"again:{lineage.request}"
    is_retry = context.request.headers.get("x-stainless-retry-count", "0") != "0"
    if is_retry and (found := await newest(again)):
        return found
    for keys in evidence:
        for key in keys:
            if found := await (store.take_note(f"open:{key}") if take else newest(f"open:{key}")):
                if take:
                    await store.note([(again, found), (f"taken:{key}", found)], _expiry(context))
                return found
        # Weaker evidence could lead to another run's offer, where two runs have the same ids.
        for key in keys:
            if found := await newest(f"taken:{key}" if may_branch else f"edited:{key}"):
                return await newest(again) or found
    return await newest(again)


def _bounds_retries(context: RequestContext) -> bool:
    return any(policy.limits.retries is not None for policy in context.config.policies)


async def offer_failure(context: RequestContext, lineage: Lineage) -> None:
    """An opening request continues nothing, so only its failure ties the next try to it."""
    if _bounds_retries(context) and not lineage.continues():
        journal = context.services.journal
        await journal.index.add([(f"failed:{lineage.request}", context.trajectory)], journal.clock() + LIFT_SECONDS)


def _expiry(context: RequestContext) -> float:
    return context.services.journal.clock() + context.config.trajectories.keep


def _call_keys(call: Call) -> list[str]:
    by_id = [digest("id", call.id)] if is_unique(call) else []
    return [f"call:{key}" for key in (*by_id, call.fingerprint, digest(call.tool))]


async def offer(
    context: RequestContext, lineage: Lineage | None, reply: Delivered, granted: Sequence[Call], edited: bool
) -> None:
    """Before the reply is complete."""
    journal, settings = context.services.journal, context.config.trajectories
    entries = [(f"open:{key}", context.trajectory) for key in lineage.offers(reply)] if lineage else []
    if lineage and edited:  # a branch from this reply cannot do without its trajectory's edit
        entries.append((f"edited:{lineage.of_reply(reply.id)}", context.trajectory))
    if lineage and (pad := lineage.pad_offer(reply)):
        entries += [pad, (f"open:{digest(*pad)}", context.trajectory)]
    has_endpoints = any(upstream.kind not in MODEL_KINDS for upstream in context.config.upstreams.values())
    grants = [(key, context.trajectory) for call in granted for key in _call_keys(call)]
    grants = grants if has_endpoints and settings.missing == "infer" else []
    for batch, expires in ((entries, _expiry(context)), (grants, journal.clock() + settings.idle)):
        if batch:
            await journal.index.add(batch, expires)


async def join_call(context: RequestContext, call: Call, resumes: bool) -> None:
    """A tool request joins a trajectory that holds a grant for it."""
    found = None
    async with _index(context) as store:
        found = await _holder_of_grant(context, store, call, resumes)
    context.writer.trajectory = found or context.trajectory
    context.services.on_unidentified(not found)


async def _holder_of_grant(context: RequestContext, store: Store, call: Call, resumes: bool) -> str | None:
    async def has_grant(trajectory: str) -> bool:
        return await context.services.journal.decide(
            trajectory, lambda transaction: bool(endpoint.claimable_grant(transaction.state, call, resumes))
        )

    keys = _call_keys(call)
    for key in keys:
        for _ in range(MAX_CANDIDATES):
            if not (candidate := await store.take_note(key)):
                break
            if await has_grant(candidate):
                await store.note(
                    [(f"taken:{keys[0]}", candidate)],
                    context.services.journal.clock() + context.config.trajectories.idle,
                )
                return candidate
    # The same call comes again after a redirect, or with input that the tool asked for.
    for candidate in await store.notes(f"taken:{keys[0]}", MAX_CANDIDATES):
        if await has_grant(candidate):
            return candidate
    return None
