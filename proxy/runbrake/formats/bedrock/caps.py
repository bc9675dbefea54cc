"""The cap on a Converse request's output.

Its usual place is `inferenceConfig`. But Bedrock hands `additionalModelRequestFields` to the model as they are, so a
cap in the model's own words may stand there, and so does Claude's thinking budget.
"""

from runbrake.formats import thinking
from runbrake.formats.body import Body, read_cap, split_checked
from runbrake.formats.documents import Json, Raw, as_object, dumps, first_byte

OWN_FIELDS = "additionalModelRequestFields"
_CONFIG = "inferenceConfig"
_OWN_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_gen_len")
_THINKING = ("thinking", "reasoning_config")


def own_fields(body: Body) -> Json:
    """Return the fields that go to the model as they are."""
    return as_object(body.get(OWN_FIELDS))


def _config(body: Body) -> Json:
    raw = body.fields.get(_CONFIG, b"null")
    if first_byte(raw) != ord("n"):
        split_checked(_CONFIG, bytes(raw))
    return as_object(body.get(_CONFIG))


def read(body: Body) -> int | None:
    """Return the request's own cap, or the highest if it has several."""
    own = own_fields(body)
    caps = [read_cap(f"{_CONFIG}.maxTokens", _config(body).get("maxTokens"))]
    caps += [read_cap(f"{OWN_FIELDS}.{key}", own.get(key)) for key in _OWN_CAPS]
    return max((cap for cap in caps if cap is not None), default=None)


def least(body: Body) -> int:
    own = own_fields(body)
    return max(thinking.least_output_with(own.get(key)) for key in _THINKING)


def lowered(body: Body, cap: int) -> dict[str, Raw]:
    """Return the fields to change. The cap goes where the request has one, lest the two conflict."""
    config = _config(body)
    own = own_fields(body)
    edits: Json = {key: cap for key in _OWN_CAPS if own.get(key) is not None}

    changes: dict[str, Raw] = {}
    if config.get("maxTokens") is not None or not edits:
        changes[_CONFIG] = dumps(config | {"maxTokens": cap})
    for key in _THINKING:
        fitted = thinking.fitted(own.get(key), cap)
        if fitted:
            edits[key] = fitted
    if edits:
        changes[OWN_FIELDS] = dumps(own | edits)
    return changes
