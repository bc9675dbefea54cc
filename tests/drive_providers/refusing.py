"""Refuses each recorded call, and compares what the model is then sent with the recording's own next request.

The two are compared by their fields, since their results differ. A field that only the recording has may be one that
the provider requires. One that only runbrake sends may be one that it rejects, unless some recorded request has it.
"""

import json
from collections import defaultdict
from itertools import pairwise

from tests.drive_providers.recorded import HISTORY_KEYS, documents, history_of, text_in

# What is under these keys is the tool's or the model's own data, and no part of the API.
_OPAQUE = ("input", "args", "arguments", "response", "output", "outputs", "action", "json", "tools", "results")
_RESULTS = ("tool_result", "toolResult")
# A client may add these as it likes.
_OPTIONAL = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_THINKING = ("think", "thought", "reasoning")
_FROM_THE_CLIENT = ("user", "system", "developer")


def fields_of(value, path=""):
    """Yield the path of each field that has a value. An entry of a list is named by its type, or else by its role."""
    if isinstance(value, list):
        for entry in value:
            name = (entry.get("type") or entry.get("role") or "") if isinstance(entry, dict) else ""
            yield from fields_of(entry, f"{path}[{'' if path.endswith('tool_calls') else name}]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            if inner in (None, "", [], False) or key in _OPTIONAL:
                continue
            yield f"{path}.{key}"
            is_a_result = key == "content" and path.rstrip("]").endswith(_RESULTS)
            if key not in _OPAQUE and not is_a_result:
                yield from fields_of(inner, f"{path}.{key}")


def _added(request, earlier):
    """Return the fields that a request has beyond an earlier one, which it continues."""
    is_chained = request.get("previous_response_id") != earlier.get("previous_response_id")
    new = history_of(request)[0 if is_chained else len(history_of(earlier)) :]
    return {*fields_of(new), *(request.keys() - earlier.keys())}


def _outermost(fields):
    return sorted(field for field in fields if field.rpartition(".")[0] not in fields)


def _is_the_clients_own(field):
    """Say whether a field is of something that the client says beside the results, such as an image or a new tool."""
    is_a_result = any(word in field for word in (*_RESULTS, "functionResponse"))
    return field.startswith(tuple(f"[{role}]" for role in _FROM_THE_CLIENT)) and not is_a_result


class Refusing:
    def __init__(self, rig, tally, conversations):
        self._rig = rig
        self._tally = tally
        self._accepted = defaultdict(set)
        """By host, every field of a history that the provider has accepted."""
        for call in (call for calls in conversations for call in calls if call.is_answered):
            self._accepted[call.fields["host"]] |= {*fields_of(history_of(call.request)), *call.request}
        self._runs = 0

    async def play(self, calls):
        steps = [call for call in calls if call.is_answered]
        for at, call in enumerate(steps):
            if call.fields["expect"].get("tool_calls"):
                await self._refuse(_chain(steps[at:]))

    async def _refuse(self, chain):
        call = chain[0]
        self._runs += 1
        trajectory = f"run-{self._runs}"
        played = await self._rig.play(call, chain, trajectory=trajectory)
        if not played.logged("step_admitted"):
            self._tally.count(call, "refused")
            return
        self._tally.check(call, "re-asks made", len(played.sent) > 1, True)
        if len(played.sent) < 2 or len(chain) < 2:
            return
        self._compare(chain, "re-asks", json.loads(played.sent[1]))

        said = text_in(documents(played.answer, played.content_type))
        if chain[-1].fields["expect"].get("tool_calls") == [] and said:
            later = await self._rig.play(call, chain[-1:], json.dumps(_going_on(call, said)).encode(), trajectory)
            self._tally.check(call, "turns restored", b"[runbrake]" in b"".join(later.sent), True)
            # The request has dropped the turn's thinking, and what stands beside the history is the client's to send.
            self._compare(chain, "restored turns", json.loads(later.sent[0]), is_restored=True)

    def _compare(self, chain, what, sent, is_restored=False):
        call, accepted = chain[0], chain[1]
        if accepted.request.get("previous_response_id") != call.request.get("previous_response_id"):
            # The provider kept the turn, so the recording does not show it.
            return
        self._tally.count(call, f"{what}: compared")
        ours = _added(sent, call.request)
        for field in _outermost(_added(accepted.request, call.request) - ours):
            is_dropped = is_restored and ("[" not in field or any(word in field for word in _THINKING))
            if not _is_the_clients_own(field) and not is_dropped:
                self._tally.remark(call, f"{what} lack {field}")
        if not is_restored:
            for field in _outermost(ours - {"stream_options"} - self._accepted[call.fields["host"]]):
                self._tally.remark(call, f"{what} add {field}, which no recorded request to {call.fields['host']} has")


def _chain(steps):
    """Return the first call, and those that answer its tool calls one after another."""
    chain = steps[:1]
    for earlier, call in pairwise(steps):
        goes_on = call.follows(earlier) and call.is_streamed == earlier.is_streamed
        if not (earlier.fields["expect"].get("tool_calls") and goes_on):
            break
        chain.append(call)
    return chain


def _going_on(call, said):
    """Return the request with which an agent goes on from a reply, if it keeps only the text."""
    key = next(key for key in HISTORY_KEYS if key in call.request)
    if call.format == "gemini":
        new = [{"role": "model", "parts": [{"text": said}]}, {"role": "user", "parts": [{"text": "Go on."}]}]
    elif "/converse" in call.fields["path"]:
        new = [{"role": "assistant", "content": [{"text": said}]}, {"role": "user", "content": [{"text": "Go on."}]}]
    else:
        new = [{"role": "assistant", "content": said}, {"role": "user", "content": "Go on."}]
    return call.request | {key: history_of(call.request) + new}
