"""Finds the history edits that a conversation got under another id.

Each reply of a trajectory that has edits is noted under the keys of `history/lineage.py` (`edits:`). Those cover the
credential, the end user and the conversation, so only the conversation itself finds them.
"""

from runbrake.core.state.history import History
from runbrake.history import placing
from runbrake.history.lineage import Delivered
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import index, relating
from runbrake.relay.identity.clues import Clues


def notes_for(context: RequestContext, clues: Clues, reply: Delivered) -> list[tuple[str, str]]:
    """Return the notes for a reply that is about to be delivered, in a trajectory that the request names."""
    if not context.state.history.has_edits:
        return []
    return [(f"edits:{key}", context.trajectory) for key in clues.lineage.fewest_offers(reply)]


async def find(context: RequestContext, clues: Clues) -> History | None:
    """Return the edits of the trajectory that delivered this request's last turn, if that was another one."""
    profile = clues.profile
    if profile.is_an_opening and not profile.conversation.thread():
        return None
    if placing.is_known(context.services.journal.last_known(context.trajectory), profile):
        return None
    keys = [f"edits:{key}" for group in clues.lineage.continues() for key in group]
    if not keys or index.is_bypassed(context):
        return None
    with index.bearing_an_outage(context):
        async with index.reading(context) as store:
            found = await store.notes_under(dict.fromkeys(keys, 1))
        earlier = next((found[key][0] for key in keys if key in found), context.trajectory)
        if earlier != context.trajectory:
            return (await relating.state_of(context, earlier)).history.of_owner("")
    return None
