"""Claude through Bedrock's InvokeModel. It is Anthropic Messages, in Bedrock's paths, frames and errors."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from types import MappingProxyType

from msgspec.structs import replace

from runbrake.core.types import Unpriced, Usage
from runbrake.formats import cloud_tiers, model_paths
from runbrake.formats.anthropic import links
from runbrake.formats.anthropic.format import COUNTED, Anthropic
from runbrake.formats.base import CostParams
from runbrake.formats.bedrock import makers
from runbrake.formats.bedrock.api import BedrockFormat
from runbrake.formats.bedrock.invoke_stream import InvokeSplicer
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, Raw, as_count, as_object, as_text, dumps, loads_object
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.splicer import Splicer, StreamRules

_VERSION = "bedrock-2023-05-31"
# Unlike Anthropic's, this counter takes a whole request, and refuses one with no cap.
_COUNTED = (*COUNTED, "anthropic_version", "anthropic_beta", "max_tokens")
_GUARDRAIL_HEADER = "X-Amzn-Bedrock-GuardrailIdentifier"


def _count_in(headers: Mapping[str, str], side: str) -> int:
    try:
        return as_count(int(headers.get(f"x-amzn-bedrock-{side}-token-count", "")))
    except ValueError:
        return 0


class ClaudeOnBedrock(BedrockFormat, Anthropic):
    # These routes carry every maker's own body. `routes.by_body` sorts the others out.
    endpoints = (
        Endpoint("/invoke", Kind.STEP, after="/model/"),
        Endpoint("/invoke-with-response-stream", Kind.STEP, streams=True, after="/model/"),
    )
    resource = ""
    upstream_kind = ""
    question_path = "/model/MODEL/invoke"
    question_headers = MappingProxyType({})

    def with_headers(self, cost_params: CostParams, headers: Mapping[str, str]) -> CostParams:
        """The body is the maker's own, so what is asked of Bedrock itself stands in the headers."""
        tier = cloud_tiers.in_headers(headers)
        unpriced = (Unpriced.HOSTED_TOOL,) if headers.get(_GUARDRAIL_HEADER) else ()
        return replace(cost_params, tier={**cost_params.tier, **tier}, unpriced=unpriced)

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        return model_paths.bedrock_counter(path), self.as_a_count(body.only(_COUNTED, changes))

    def counted_in(self, data: bytes) -> bytes | None:
        wrapper = as_object(as_object(as_object(loads_object(data)).get("input")).get("invokeModel"))
        try:
            counted = b64decode(as_text(wrapper.get("body")))
        except ValueError:
            return None
        return counted if makers.is_messages(counted) else None

    def as_a_count(self, counted: bytes) -> bytes:
        return dumps({"input": {"invokeModel": {"body": b64encode(counted).decode()}}})

    def question(self, model: str, instructions: str, text: str) -> Json:
        question = super().question(model, instructions, text)
        del question["model"]
        return question | {"anthropic_version": _VERSION}

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage | None:
        input_tokens = _count_in(headers, "input")
        if not input_tokens:
            return None
        return Usage(input_tokens, _count_in(headers, "output"))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return InvokeSplicer(rules, links.has_thread(body))


CLAUDE_ON_BEDROCK = ClaudeOnBedrock()
