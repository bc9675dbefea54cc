"""Files the evidence that relates the conversations of one run, and follows it. `history/evidence.py` defines it."""

import asyncio
from collections.abc import Mapping
from functools import partial
from itertools import islice

from runbrake import log
from runbrake.core import stops
from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.history import placing, weighing
from runbrake.history.evidence import Note
from runbrake.history.lineage import Delivered
from runbrake.history.weighing import Finding
from runbrake.relay.context import RequestContext
from runbrake.relay.identity.clues import Clues
from runbrake.store.base import StoreError

EVIDENCE_SECONDS = 15 * 60
"""Evidence lasts this long, or for `trajectories.idle` if that is longer."""


def _is_on(context: RequestContext) -> bool:
    """Restarts do not depend on this. An operator's stop must hold, and `restart_window` is a choice of its own."""
    settings = context.config.trajectories
    return settings.missing == "infer" and settings.relate != "disabled"


async def wanted(context: RequestContext, clues: Clues) -> dict[str, int]:
    """Return the keys whose notes `follow` needs, and how many of each."""
    if not _is_on(context):
        return clues.evidence.wanted_for_a_restart()
    # A long prompt takes some milliseconds to search. If a burst of them were searched in one pass of the event loop,
    # the store's answers to other requests would go unread for long enough to look like an outage.
    async with context.services.searching:
        await asyncio.sleep(0)
        return clues.evidence.wanted()


async def follow(context: RequestContext, clues: Clues, notes: Mapping[str, list[str]]) -> Finding:
    """Find the trajectory that these notes relate the request to."""
    settings = context.config.trajectories
    of_a_restart = clues.evidence.leads_for_a_restart(notes)
    leads = clues.evidence.leads(notes) if _is_on(context) else of_a_restart
    candidates = weighing.candidates(leads)
    states = await asyncio.gather(*(state_of(context, each) for each in candidates))
    weigh = partial(
        weighing.weigh,
        states=dict(zip(candidates, states, strict=True)),
        profile=clues.profile,
        is_resent=clues.is_resent,
        settings=settings,
        now=context.services.journal.clock(),
    )

    finding = weigh(leads)
    if settings.relate == "shadow" and finding.joined_by not in ("first", "restart"):
        log.info("shadow_join", trajectory=context.trajectory, to=finding.trajectory, joined_by=finding.joined_by)
        finding = weigh(of_a_restart)._replace(is_lost=finding.joined_by != "retry")
    if finding.restarts:
        log.warning(
            "restart_window",
            trajectory=context.trajectory,
            restarts=finding.restarts,
            effect="an agent started its task again just after a stop, so its limits started afresh",
            remedy="set `trajectories.restart_window`, or put /t/ID in the base URL",
        )
    return finding


async def state_of(context: RequestContext, trajectory: str) -> State:
    """Read another trajectory. If its log cannot be understood, that is no reason to fail this request."""
    try:
        return await context.services.journal.decide(trajectory, lambda transaction: transaction.state)
    except StoreError:
        raise
    except Fault:
        return State()


def notes_for(
    context: RequestContext, clues: Clues, reply: Delivered, request: str, granted: int
) -> tuple[list[Note], float]:
    """Return the notes for a reply to this request with so many granted calls, and the seconds for which they last."""
    if not _is_on(context):
        return [], 0
    settings = context.config.trajectories
    state = context.state
    # An earlier reply to the very same request has had its notes.
    latest_first = (grant.event for grant in reversed(state.calls.candidates(("request", request))))
    grants = list(islice((each for each in latest_first if each.request == request), granted))[::-1]
    # No note may outlive its trajectory's log.
    seconds = min(max(EVIDENCE_SECONDS, settings.idle), settings.lifetime)
    return clues.evidence.of_reply(context.trajectory, state, reply, grants), seconds


async def offer_stop(context: RequestContext, clues: Clues, conversation: str) -> None:
    """Leave the notes for a stop that is about to be delivered, so that a restart of its task finds it."""
    if context.is_identified or not context.state.status.final_stop:
        return
    if not context.state.conversations.stop_delivered_at:
        await context.record(stops.note_delivery)
    window = max(context.config.trajectories.restart_window or 0, weighing.NOTICED_RESTART_SECONDS)
    journal = context.services.journal
    if journal.clock() <= context.state.conversations.stop_delivered_at + window:
        await journal.index.add(clues.evidence.of_stop(context.trajectory, context.state, conversation), window)


async def offer_failure(context: RequestContext, clues: Clues) -> None:
    """Leave the notes for a first request that has failed, so that its next try finds it on any model."""
    if _is_on(context) and placing.has_not_begun(context.state):
        notes = clues.evidence.of_failure(context.trajectory, context.state)
        await context.services.journal.index.add(notes, weighing.RETRY_SECONDS)
