"""Bedrock's Converse. A call is what stands under a block's `toolUse`, and a result what stands under `toolResult`."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from runbrake.core.types import Call, Unpriced
from runbrake.formats import caching, model_paths
from runbrake.formats.base import CostParams
from runbrake.formats.bedrock import blocks, caps, replies, turns
from runbrake.formats.bedrock.api import BedrockFormat
from runbrake.formats.bedrock.stream import ConverseSplicer
from runbrake.formats.body import Body
from runbrake.formats.documents import (
    Json,
    Raw,
    as_object,
    as_objects,
    as_text,
    canonical,
    dumps,
    join_list,
    split_object,
)
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.reply import Reply, earlier_output, with_more_output
from runbrake.formats.splicer import Splicer, StreamRules

TOOL_PROMPT_TOKENS = 800
"""The size of the prompt that a model's maker adds to a request with tools."""
_COUNTED = ("messages", "system", "toolConfig", caps.OWN_FIELDS)
_STORED_PROMPT = re.compile(r"arn:[^/]*:prompt/")
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64


def _tool_config(body: Body) -> Json:
    return as_object(body.get("toolConfig"))


def _is_unsigned_thought(block: Json) -> bool:
    thought = as_object(block.get("reasoningContent")).get("reasoningText")
    return isinstance(thought, dict) and not thought.get("signature")


class Converse(BedrockFormat):
    endpoints = (
        Endpoint("/converse", Kind.STEP, after="/model/"),
        Endpoint("/converse-stream", Kind.STEP, streams=True, after="/model/"),
        Endpoint("/count-tokens", Kind.TOKEN_COUNT, after="/model/"),
    )
    upstream_kind = "bedrock"
    needs_cache_marks = True
    question_path = "/model/MODEL/converse"
    call_id_key = "toolUseId"

    # Requests

    def join(self, messages: list[Raw]) -> bytes:
        return join_list(turns.alternating(messages))

    def cost_params(self, body: Body) -> CostParams:
        return CostParams(
            caps.read(body),
            least_output=caps.least(body),
            tier=replies.tier_in(body.get),
            cache_seconds=caching.seconds_marked(body, b"cachePoint"),
            overhead=TOOL_PROMPT_TOKENS if "toolConfig" in body.fields else 0,
            unpriced=(Unpriced.HOSTED_TOOL,) if "guardrailConfig" in body.fields else (),
        )

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        return caps.lowered(body, cap)

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        return model_paths.bedrock_counter(path), self.as_a_count(body.only(_COUNTED, changes))

    def counted_in(self, data: bytes) -> bytes | None:
        with suppress(ValueError, KeyError):
            counted = split_object(split_object(data)["input"])["converse"]
            if "messages" in split_object(counted):
                return bytes(counted)
        return None

    def as_a_count(self, counted: bytes) -> bytes:
        return b'{"input":{"converse":%s}}' % counted

    def unmeterable(self, body: Body) -> str | None:
        # Bedrock keeps its model, its messages and its tools, and takes no cap beside it.
        if _STORED_PROMPT.match(body.model):
            return "a prompt from Bedrock's Prompt management"
        return None

    def offered(self, body: Body) -> set[str] | None:
        # Tools in a model's own words, such as Claude's for a computer, may come in sets that list no members.
        # Others may be added anywhere in the history.
        if caps.own_fields(body).get("tools") or b'"toolAddition"' in body.data:
            return None
        specs = [as_object(tool.get("toolSpec")) for tool in as_objects(_tool_config(body).get("tools"))]
        return {as_text(spec.get("name")) for spec in specs if spec}

    def forces_a_call(self, body: Body) -> bool:
        choice = as_object(_tool_config(body).get("toolChoice"))
        return "any" in choice or "tool" in choice

    def without_tools(self, body: Body) -> dict[str, Raw]:
        """Converse cannot forbid a call, and a history with calls needs its tools. So the model is only left free."""
        if not self.forces_a_call(body):
            return {}
        return {"toolConfig": dumps({key: value for key, value in _tool_config(body).items() if key != "toolChoice"})}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"system": [{"text": instructions}], "messages": [self.user_message(text)]}

    def as_history(self, body: Body, turn: Json) -> Json:
        # Some models refuse thinking in a request, and none needs any that is not signed.
        turn = turn | {"content": [block for block in blocks.of(turn) if not _is_unsigned_thought(block)]}
        calls = []
        for call in self.calls_in(turn):
            # Nova writes a `type` that the API does not list for a request.
            known = {key: value for key, value in call.items() if key != "type"}
            calls.append(known | {"input": as_object(call.get("input"))})
        return self.with_calls(turn, calls)

    # Replies

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document)

    def read_reply(self, document: Json) -> Reply | None:
        message = as_object(as_object(document.get("output")).get("message"))
        if not isinstance(message.get("content"), list):
            return None
        return replies.make_reply(blocks.of(message), document)

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        message = document["output"]["message"]
        thoughts = [block for reply in earlier for block in blocks.of(reply.turn) if blocks.is_thinking(block)]
        content = thoughts + self.without_calls(blocks.of(message), blocks.is_call, refused)
        document = document | {"output": {"message": message | {"content": content}}}
        if refused and not any(map(blocks.is_call, content)):
            document["stopReason"] = "end_turn"
        return with_more_output(document, "usage", replies.OUTPUT_COUNTS, earlier_output(earlier))

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return ConverseSplicer(rules)

    # Text

    def text(self, holder: Json) -> str:
        return "".join(map(blocks.text, blocks.of(holder)))

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def with_text(self, holder: Json, text: str) -> Json:
        return holder | {"content": [*blocks.of(holder), {"text": text}]}

    def with_other_text(self, holder: Json, text: str) -> Json:
        content = blocks.of(holder)
        texts = [block for block in content if blocks.text(block)]
        if not texts:
            return self.with_text(holder, text)
        kept = []
        for block in content:
            if block is texts[-1]:
                kept.append(blocks.with_other_text(block, text))
            elif not blocks.text(block):
                kept.append(block)
        return holder | {"content": kept}

    # Turns

    def has_thinking(self, turn: Json) -> bool:
        return any(map(blocks.is_thinking, blocks.of(turn)))

    def without_thinking(self, turn: Json) -> Json:
        return turn | {"content": [block for block in blocks.of(turn) if not blocks.is_thinking(block)]}

    def keep_cache_mark(self, visible: Json, restored: Json) -> Json:
        marks = [block for block in blocks.of(visible) if blocks.is_cache_mark(block)]
        content = blocks.of(restored)
        # A mark needs a block before it, and that may not be thinking.
        if not marks or not content or blocks.is_thinking(content[-1]):
            return restored
        return restored | {"content": [*content, marks[-1]]}

    # Calls

    def calls_in(self, turn: Json) -> list[Json]:
        return [block["toolUse"] for block in blocks.of(turn) if blocks.is_call(block)]

    def read_call(self, call: Json) -> Call:
        return Call(as_text(call.get("toolUseId")), as_text(call.get("name")), canonical(call.get("input") or {}))

    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        replacements = iter(calls)
        content = [{"toolUse": next(replacements)} if blocks.is_call(block) else block for block in blocks.of(turn)]
        return turn | {"content": content}

    def as_refused(self, call: Json, suffix: str) -> Json:
        # A model may make up a name, such as `$READ`, that Bedrock passes in a reply and rejects in a request.
        name = _NOT_IN_A_NAME.sub("_", as_text(call.get("name")))[:_LONGEST_NAME]
        return super().as_refused(call, suffix) | {"name": name or "_"}

    # Results

    def results_in(self, message: Json) -> list[Json]:
        # A result in the model's own turn is a hosted tool's.
        if message.get("role") == "assistant":
            return []
        return [block["toolResult"] for block in blocks.of(message) if blocks.is_result(block)]

    def result_id(self, result: Json) -> str:
        return as_text(result.get("toolUseId"))

    def is_error(self, result: Json) -> bool:
        return result.get("status") == "error"

    def denies_error(self, result: Json) -> bool:
        return result.get("status") == "success"

    def observation(self, call: Json, text: str) -> Json:
        # It has no `status`, which some models refuse.
        return {"toolUseId": call["toolUseId"], "content": [{"text": text}]}

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        others = [block for message in messages for block in blocks.of(message) if not blocks.is_result(block)]
        first = messages[0] if messages else {"role": "user"}
        # Bedrock wants all of a turn's results in one message, and Claude wants them before anything else in it.
        return [first | {"content": [*({"toolResult": result} for result in results), *others]}]


CONVERSE = Converse()
