"""Plays conversations under a policy whose rules never act, and compares the result with the recording."""

import json
import re
from collections import defaultdict
from decimal import Decimal

from tests.drive_providers.recorded import documents

_COST_PLACES = Decimal("0.000001")


class Passing:
    def __init__(self, rig, tally):
        self._rig = rig
        self._tally = tally
        self._of_other_conversations = defaultdict(list)

    async def play(self, calls):
        placed = []
        for call in calls:
            played = await self._rig.play(call, [call])
            self._tally.count(call, "calls")
            if not played.sent:
                self._tally.count(call, "refused")
                self._tally.remark(call, f"refused with {played.status}: {_message_in(played)}")
                continue
            if played.status == 502 and not documents(call.reply, call.content_type):
                self._tally.remark(call, "a reply that is not JSON was kept back")
                continue
            self._compare_bytes(call, played)
            if call.fields["method"] == "POST":
                self._compare_readings(call, played)
            if played.logged("step_admitted"):
                self._compare_trajectory(call, played, placed)
                placed.append((call, played.trajectory))
        for call, trajectory in placed:
            self._of_other_conversations[trajectory].append(call)

    def _compare_bytes(self, call, played):
        tally = self._tally
        tally.check(
            call, "paths and statuses", (played.paths, played.status), ([call.fields["path"]], call.fields["status"])
        )
        expected = call.reply
        if played.sent[0] != call.body and json.loads(played.sent[0]) == _asking_for_usage(call.request):
            tally.count(call, "include_usage added")
            # The agent did not ask for the chunk of usage, so it is right to keep that back.
            if played.answer == _without_usage_chunk(call.reply):
                expected = played.answer
        else:
            tally.check(call, "request bytes", played.sent[0], call.body)
        tally.check(call, "reply bytes", played.answer, expected)

    def _compare_readings(self, call, played):
        tally = self._tally
        expect = call.fields["expect"]
        if call.is_answered and not played.logged("step_admitted"):
            tally.count(call, "passed unmetered")
            tally.remark(call, "passed unmetered", call.fields["path"])
            return
        settled = played.logged("step_settled")
        tokens = {key: sum(each.get("usage", {}).get(key, 0) for each in settled) for key in ("input", "output")}
        tally.check(call, "tokens", tokens, expect.get("tokens"))
        tools = [each["tool"] for each in played.logged("call_granted") if not each.get("recounted")]
        tally.check(call, "tool calls", tools, expect.get("tool_calls"))
        if expect.get("reported_cost") is not None:
            cost = sum(Decimal(each.get("cost", 0)) for each in settled)
            reported = Decimal(str(expect["reported_cost"]))
            tally.check(call, "reported cost", reported if abs(cost - reported) <= _COST_PLACES else cost, reported)

    def _compare_trajectory(self, call, played, placed):
        tally = self._tally
        trajectory = played.trajectory
        followed = {earlier_id for earlier, earlier_id in placed if call.follows(earlier)}
        strangers = self._of_other_conversations.get(trajectory, ())
        if followed:
            tally.count(call, "follow-ups")
        if trajectory in followed:
            tally.count(call, "follow-ups joined")
        elif any(call.task == other.task or call.follows(other) for other in strangers):
            # A test with the task of another looks like a retry after a failure, or a handoff from an open call.
            tally.count(call, "joins of the same task")
            tally.remark(call, "joined another conversation with the same task", _evidence(played))
        elif strangers:
            tally.count(call, "wrong joins")
            tally.differ(call, "joined another conversation", _evidence(played))
        elif followed:
            tally.remark(call, "a follow-up did not join")
        elif any(trajectory == earlier_id for _, earlier_id in placed):
            tally.remark(call, "joined its own conversation, though it follows no call", _evidence(played))


def _evidence(played):
    return "by " + next((each["joined_by"] for each in played.logged("conversation_joined")), "a known conversation")


def _message_in(played):
    """Return runbrake's reason for a refusal, without the path that would make each one differ."""
    found = re.search(r"\[runbrake\][^\"]*", played.answer.decode(errors="replace"))
    return re.sub(r"'/[^']*'", "PATH", found[0])[:160] if found else ""


def _asking_for_usage(request):
    return request | {"stream_options": (request.get("stream_options") or {}) | {"include_usage": True}}


def _without_usage_chunk(stream):
    events = re.findall(rb"(?s).*?(?:\r?\n\r?\n|\Z)", stream)
    return b"".join(event for event in events if not any(map(_is_only_usage, documents(event, "event-stream"))))


def _is_only_usage(chunk):
    return bool(chunk.get("usage")) and not chunk.get("choices")
