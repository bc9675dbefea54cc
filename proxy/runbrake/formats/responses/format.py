"""OpenAI Responses. A turn is several items of the history, so its messages are `grouped`."""

from collections.abc import Collection, Sequence

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call
from runbrake.formats import caching, fallbacks, grouped
from runbrake.formats.base import LEAST_OUTPUT, CostParams, Format, Problem
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import Json, Raw, as_object, as_objects, as_text, dumps, first_byte
from runbrake.formats.endpoints import Endpoint, Kind
from runbrake.formats.grouped import items_of
from runbrake.formats.reply import Reply, earlier_output, tier_in
from runbrake.formats.responses import hosted, items, replies, roles, tools
from runbrake.formats.responses.stream import ResponsesSplicer
from runbrake.formats.splicer import Splicer, StreamRules

# The route that counts tokens refuses any other field.
_COUNTED = (
    *("model", "input", "instructions", "previous_response_id", "conversation"),
    *("tools", "tool_choice", "parallel_tool_calls", "reasoning", "text", "truncation"),
)
_PARENT = "previous_response_id"


def _is_only_an_id(item: Json) -> bool:
    return items.is_reasoning(item) and not item.get("encrypted_content") and not item.get("content")


def _without(item: Json, unwanted: str) -> Json:
    return {key: value for key, value in item.items() if key != unwanted}


def _untied(item: Json) -> Json:
    """Remove the id that ties an item to the reasoning before it, since the provider would ask for that too."""
    if item.get("type") not in ("message", *items.NAMED_CALLS):
        return item
    return _without(item, "id")


class Responses(Format):
    endpoints = (
        Endpoint("/responses", Kind.STEP),
        Endpoint("/responses/compact", Kind.COMPACTION),
        Endpoint("/responses/input_tokens", Kind.TOKEN_COUNT),
    )
    resource = "/responses/"
    stop_status = CHAT.stop_status
    history_key = "input"
    call_id_key = "call_id"

    # Requests

    def messages(self, body: Body) -> list[Raw]:
        given = body.fields.get("input", b"null")
        if first_byte(given) == ord('"'):
            return roles.wrap(body, [b'{"role":"user","content":%s}' % bytes(given)])
        # A request may add nothing to a history that the provider has.
        if first_byte(given) == ord("n") and any(body.get(key) for key in (_PARENT, "conversation", "prompt")):
            return []
        try:
            return roles.wrap(body, body.items_of("input"))
        except ValueError:
            raise Fault(Cause.BAD_REQUEST, "`input` must be text or a list of items") from None

    def join(self, messages: list[Raw]) -> bytes:
        return grouped.unwrap(messages)

    def mended(self, body: Body, messages: list[Raw]) -> list[Raw]:
        return roles.without_repeats(body, messages)

    def parent(self, body: Body) -> str:
        return as_text(body.get(_PARENT))

    def with_parent(self, reply_id: str) -> dict[str, Raw]:
        return {_PARENT: dumps(reply_id)}

    def thread(self, body: Body) -> str:
        given = body.get("conversation")
        return as_text(given) or as_text(as_object(given).get("id"))

    def cost_params(self, body: Body) -> CostParams:
        # Some servers take a cap of 0 for none.
        cap = body.cap("max_output_tokens") or None
        unseen = bool(body.get("conversation") or body.get("prompt"))
        return CostParams(
            cap,
            tier=tier_in(body.get),
            cache_seconds=caching.seconds_in(body),
            unseen_input=unseen,
            fallbacks=fallbacks.named_in(body),
            image_model=hosted.image_model(body),
        )

    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        return {"max_output_tokens": dumps(max(cap, LEAST_OUTPUT))}

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        return f"{path.removesuffix('/compact')}/input_tokens", body.only(_COUNTED, changes)

    def unmeterable(self, body: Body) -> str | None:
        if body.get("background"):
            return "a request with `background`, whose reply it never sees"
        return None

    def unenforceable(self, body: Body) -> str | None:
        if body.get("conversation"):
            return "`conversation`, whose history runbrake cannot edit; use `previous_response_id`, or send the history"
        return None

    def offered(self, body: Body) -> set[str] | None:
        return tools.offered(body, is_chained=bool(self.parent(body)))

    def adds_tools(self, body: Body) -> bool:
        return bool(tools.added(body))

    def without_tools(self, body: Body) -> dict[str, Raw]:
        if self.offered(body) == set():
            return {}
        return {"tool_choice": b'"none"'}

    def question(self, model: str, instructions: str, text: str) -> Json:
        return {"model": model, "instructions": instructions, "input": [items.user_item(text)], "store": False}

    # Replies

    def checked_calls(self, document: Json) -> list[Json]:
        return replies.checked_calls(document)

    def read_reply(self, document: Json) -> Reply | None:
        if not isinstance(document.get("output"), list):
            return None
        return replies.make_reply(document, as_objects(document["output"]))

    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        output = self.without_calls(as_objects(document["output"]), items.is_call, refused)
        reasoning = [item for reply in earlier for item in items_of(reply.turn) if items.is_reasoning(item)]
        return replies.with_output(document, reasoning + output, earlier_output(earlier))

    def as_history(self, body: Body, turn: Json) -> Json:
        turn = turn | {"items": [_without(item, "created_by") for item in items_of(turn)]}
        # With `store: false` the provider keeps no item, so reasoning that is only an id cannot be sent back.
        if any(map(_is_only_an_id, items_of(turn))) and body.get("store") is False:
            return self.without_thinking(turn)
        return turn

    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        return ResponsesSplicer(rules)

    def error(self, problem: Problem, status: int) -> Json:
        return CHAT.error(problem, status)

    # Messages

    def text(self, holder: Json) -> str:
        if not grouped.is_message(holder):
            return items.text_in(holder)
        return "".join(map(items.text_in, items_of(holder)))

    def user_message(self, text: str) -> Json:
        return grouped.message("user", [items.user_item(text)])

    def calls_in(self, turn: Json) -> list[Json]:
        return [item for item in items_of(turn) if items.is_call(item)]

    def read_call(self, call: Json) -> Call:
        return items.read_call(call)

    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        replacements = iter(calls)
        return turn | {"items": [next(replacements) if items.is_call(item) else item for item in items_of(turn)]}

    def results_in(self, message: Json) -> list[Json]:
        return items_of(message) if message["role"] == "tool" else []

    def result_id(self, result: Json) -> str:
        return as_text(result.get("call_id") or result.get("id"))

    def observation(self, call: Json, text: str) -> Json:
        return items.observation(call, text)

    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        return items.result_messages(results)

    def with_text(self, holder: Json, text: str) -> Json:
        if not grouped.is_message(holder):
            return items.result_with_text(holder, text)
        [item] = items_of(holder)
        return holder | {"items": [item | {"content": items.with_more_text(item.get("content"), text)}]}

    def with_other_text(self, holder: Json, text: str) -> Json:
        if not grouped.is_message(holder):
            return items.result_with_other_text(holder, text)
        return holder | {"items": [Format.with_other_text(self, item, text) for item in items_of(holder)]}

    def is_error(self, result: Json) -> bool:
        if result.get("status") == "failed":
            return True
        return any(outcome.get("exit_code") or outcome.get("type") == "timeout" for outcome in items.outcomes(result))

    def denies_error(self, result: Json) -> bool:
        return any(outcome.get("exit_code") == 0 for outcome in items.outcomes(result)) and not self.is_error(result)

    def awaits_the_client(self, turn: Json) -> bool:
        return any(map(items.is_a_question, items_of(turn)))

    def item_ids(self, message: Json) -> list[str]:
        ids = []
        for item in items_of(message):
            is_an_answer = message["role"] == "assistant" and item.get("type") in ("message", "item_reference")
            if is_an_answer or items.is_call(item) or item.get("type") == "compaction":
                # Some clients send a call back with its item's id as its `call_id`.
                ids.append(as_text(item.get("id") or item.get("call_id")))
        return ids

    def has_thinking(self, turn: Json) -> bool:
        return any(map(items.is_reasoning, items_of(turn)))

    def without_thinking(self, turn: Json) -> Json:
        if not self.has_thinking(turn):
            return turn
        return turn | {"items": [_untied(item) for item in items_of(turn) if not items.is_reasoning(item)]}


RESPONSES = Responses()
