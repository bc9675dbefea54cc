"""What OpenAI keeps between Responses requests, and what it checks in one."""

import hashlib
import json
from itertools import pairwise

from tests.support.rules import Rejected, text

CALLS = {"function_call": "arguments", "custom_tool_call": "input"}
OUTPUTS = {f"{kind}_output": kind for kind in CALLS}
MIN_OUTPUT = 16


def kind(item):
    return item.get("type") or ("message" if "role" in item else "item_reference")


def from_model(item):
    if item.get("execution") == "server":
        return True
    return item.get("role") == "assistant" or kind(item) == "reasoning" or kind(item).endswith("_call")


def _bare(item):
    """What the model reads of an item: no id, no status, and text the same as a string or as a list."""
    if kind(item) in CALLS:
        return {key: item.get(key) for key in ("type", "call_id", "name", CALLS[kind(item)])}
    if kind(item) in OUTPUTS:
        return {"type": item["type"], "call_id": item.get("call_id"), "output": _parts(item.get("output"))}
    if kind(item) == "message":
        return {"role": item.get("role"), "content": _parts(item.get("content"))}
    return {key: value for key, value in item.items() if key not in ("id", "status") and value is not None}


def _parts(content):
    return [content] if isinstance(content, str) else [part.get("text", part) for part in content or []]


def prefix(body, items):
    read = [_bare(item) for item in items if kind(item) != "reasoning"]
    return {"system": body.get("instructions"), "tools": body.get("tools"), "messages": read}


def results(items):
    return [text(item["output"]) for item in items if kind(item) in OUTPUTS]


def turns(items):
    made = [False, *map(from_model, items)]
    return sum(now and not before for before, now in pairwise(made))


def _seal(body, items, thought, follows):
    return hashlib.sha256(json.dumps([prefix(body, items), thought, follows], sort_keys=True).encode()).hexdigest()[:32]


def sign(body, items, thought):
    """Binds a thought to the instructions, the tools, every earlier item and the thought before it."""
    earlier = [item["encrypted_content"] for item in items if kind(item) == "reasoning"]
    follows = earlier[-1].split(".")[0] if earlier else ""
    return f"{_seal(body, items, thought, follows)}.{follows}"


def _check_signatures(body, items):
    previous, verified = None, 0
    for at, item in enumerate(items):
        if kind(item) == "reasoning":
            if not isinstance(item.get("summary"), list):
                raise Rejected(f"input[{at}]: a reasoning item needs a summary")
            seal, _, follows = item["encrypted_content"].partition(".")
            if seal != _seal(body, items[:at], text(item["summary"]), follows):
                raise Rejected(f"input[{at}]: the encrypted content could not be verified")
            if previous is not None and follows != previous:
                raise Rejected(f"input[{at}]: a reasoning item before this one was left out")
            previous, verified = seal, verified + 1
    return verified


def _check_message(at, item):
    if item.get("role") not in ("user", "assistant", "system", "developer") or item.get("content") is None:
        raise Rejected(f"input[{at}]: a message needs a role and content")
    allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_text", "input_image", "input_file")
    if not isinstance(item["content"], str) and any(part.get("type") not in allowed for part in item["content"]):
        raise Rejected(f"input[{at}]: the content of a message from the {item['role']} is one of {allowed}")


def _check_output(at, item):
    output = item.get("output")
    listed = isinstance(output, list) and all(part.get("type", "").startswith("input_") for part in output)
    if not listed and not isinstance(output, str):
        raise Rejected(f"input[{at}]: an output is text, or a list of input parts")


def check(body, items):
    """Takes the whole history, and returns how many signatures it verified."""
    cap = body.get("max_output_tokens")
    if cap is not None and (not isinstance(cap, int) or cap < MIN_OUTPUT):
        raise Rejected(f"max_output_tokens: must be at least {MIN_OUTPUT}")
    if foreign := body.keys() & {"messages", "max_tokens", "max_completion_tokens"}:
        raise Rejected(f"unknown parameters {sorted(foreign)}")
    if "include_usage" in (body.get("stream_options") or {}):
        raise Rejected("unknown parameter stream_options.include_usage")
    ids = [item["id"] for item in items if item.get("id")]
    if len(ids) != len(set(ids)):
        raise Rejected(f"duplicate items among {ids}")
    callers = {item.get("call_id"): item.get("caller") for item in items if kind(item) in CALLS}
    asked = []
    for at, item in enumerate(items):
        if kind(item) in OUTPUTS and item.get("caller") != callers.get(item.get("call_id")):
            raise Rejected(f"input[{at}]: an output needs the caller of its call")
        if kind(item) == "message":
            _check_message(at, item)
        elif kind(item) in CALLS:
            if not item.get("call_id") or not isinstance(item.get(CALLS[item["type"]]), str):
                raise Rejected(f"input[{at}]: a call needs a call_id, and text as {CALLS[item['type']]}")
            asked.append((item["type"], item["call_id"]))
        elif kind(item) in OUTPUTS:
            _check_output(at, item)
            if (answered := (OUTPUTS[item["type"]], item.get("call_id"))) not in asked:
                raise Rejected(f"input[{at}]: no call found for the output {answered}")
            asked.remove(answered)
    if asked:
        raise Rejected(f"no output found for the calls {asked}")
    return _check_signatures(body, items)


class Stored:
    """The responses that were made without `store: false`."""

    def __init__(self):
        self._histories = {}
        self._items = {}

    def keep(self, body, history, response):
        if body.get("store") is not False:
            self._histories[response["id"]] = history + response["output"]
            self._items |= {item["id"]: item for item in response["output"] if "id" in item}

    def history(self, body):
        """Every item that the model reads for this request."""
        previous = body.get("previous_response_id")
        if previous is not None and previous not in self._histories:
            raise Rejected(f"previous response with id {previous!r} not found")
        given = body.get("input") or []
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return self._histories.get(previous, []) + [self._whole(body, item) for item in given]

    def _whole(self, body, item):
        if kind(item) != "item_reference" and (kind(item) != "reasoning" or item.get("encrypted_content")):
            return item
        if body.get("store") is False or item.get("id") not in self._items:
            raise Rejected(f"item with id {item.get('id')!r} not found: items are not kept when store is false")
        return self._items[item["id"]]
