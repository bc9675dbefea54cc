"""Reads how long a request in one of OpenAI's formats has its input cached."""

from runbrake.formats.body import Body
from runbrake.formats.documents import as_object

HALF_A_DAY = 12 * 3600
_UNASKED = 300


def seconds_in(body: Body) -> int:
    """These servers write to their cache unasked, and a lifetime that is asked for holds for every write."""
    if as_object(body.get("prompt_cache_options")).get("ttl") == "12h":
        return HALF_A_DAY
    return _UNASKED
