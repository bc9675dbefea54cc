"""Claude on Vertex. It is Anthropic Messages, with the model in the path and the API's version in the body."""

from types import MappingProxyType

from runbrake.formats.anthropic.format import COUNTED, Anthropic
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, Raw, dumps
from runbrake.formats.endpoints import Endpoint, Kind

_VERSION = "vertex-2023-10-16"
_MODELS = "/publishers/anthropic/models/"
_COUNTER = "count-tokens:rawPredict"


class ClaudeOnVertex(Anthropic):
    endpoints = (
        Endpoint(_MODELS + _COUNTER.lower(), Kind.TOKEN_COUNT),
        Endpoint(":rawpredict", Kind.STEP, after=_MODELS),
        # It is the body's `stream` that asks for a stream.
        Endpoint(":streamrawpredict", Kind.STEP, after=_MODELS),
    )
    resource = "/publishers/anthropic"
    upstream_kind = ""
    question_path = f"{_MODELS}MODEL:rawPredict"
    question_headers = MappingProxyType({})

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        # The counter stands in the path in the model's place, so the model moves into the body.
        counted = body.only((*COUNTED, "anthropic_version", "anthropic_beta"), changes | {"model": dumps(body.model)})
        return f"{path.rpartition('/')[0]}/{_COUNTER}", counted

    def question(self, model: str, instructions: str, text: str) -> Json:
        question = super().question(model, instructions, text)
        del question["model"]
        return question | {"anthropic_version": _VERSION}


CLAUDE_ON_VERTEX = ClaudeOnVertex()
