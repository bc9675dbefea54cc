"""Reads how long a request has its input cached."""

from runbrake.formats.body import Body
from runbrake.formats.documents import as_object

HALF_A_DAY = 12 * 3600
_UNASKED = 300


def seconds_in(body: Body) -> int:
    """OpenAI's servers write to their cache unasked, and a lifetime that is asked for holds for every write."""
    if as_object(body.get("prompt_cache_options")).get("ttl") == "12h":
        return HALF_A_DAY
    return _UNASKED


def seconds_marked(body: Body, mark: bytes) -> int:
    """Search the bytes for a cache mark, which spares parsing the history. A false match only makes a hold larger."""
    if not body.holds(mark):
        return 0
    return 3600 if body.holds(b'"1h"') else 300
