"""Reads the models that a request names to answer if its own does not."""

from runbrake.formats.body import Body
from runbrake.formats.documents import as_object, as_text

MAX_FALLBACKS = 16
"""Providers take only a few. A model beyond these is still charged if it answers."""
_KEYS = ("models", "fallbacks")


def named_in(body: Body) -> tuple[str, ...]:
    """OpenRouter lists names under `models`. Anthropic and LiteLLM list objects or names under `fallbacks`."""
    if body.fields.keys().isdisjoint(_KEYS):
        return ()
    names = []
    for key in _KEYS:
        entries = body.get(key)
        if isinstance(entries, list):
            names += [as_text(entry) or as_text(as_object(entry).get("model")) for entry in entries]
    return tuple(dict.fromkeys(filter(None, names)))[:MAX_FALLBACKS]
