"""Plays unrelated runs through one live proxy, all at once and with no ids, and counts inference's mistakes.

    python -m tests.interleave_recordings [--random-ids] FILE...

The files are those of `tests.drive_recordings`. Every run has the same key and no end user, and the next step is drawn
at random from all runs. `--random-ids` gives calls ids like a provider's, in place of the recorded ones.

A wrong join is a first request that lands in another run's trajectory, or a later one that is related to it. A split
is a later request that opens a trajectory. Runs that are word for word the same so far may swap, which is neither.
"""

import asyncio
import json
import random
import sys
from collections import Counter

from runbrake.formats.chat.format import CHAT
from tests.drive_recordings import Player, recordings, reply_bytes, serving


def with_random_ids(messages, draw):
    ids = {}
    for message in messages:
        for call in message.get("tool_calls") or []:
            ids[call["id"]] = f"call_{draw.getrandbits(96):024x}"
            call["id"] = ids[call["id"]]
        if message["role"] == "tool":
            message["tool_call_id"] = ids[message["tool_call_id"]]
    return messages


def with_tools(messages):
    """A recording does not list its tools, so every run gets the same."""
    return {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "tool"}}]}


async def interleave(runs, seed=0):
    player, counts, draw = Player(), Counter(runs=len(runs), wrong_joins=0, splits=0, swaps=0), random.Random(seed)
    turns = [[at for at, message in enumerate(run) if message["role"] == "assistant" and at] for run in runs]
    order = [number for number, own in enumerate(turns) for _ in own]
    draw.shuffle(order)
    played = Counter()
    last_run = {}

    async with serving(player, [{"name": "p"}]) as (_, sidecar, http):
        for number in order:
            step = played[number]
            played[number] += 1
            at = turns[number][step]
            player.reply = reply_bytes(runs[number][at], streamed=False)
            url, headers = f"{sidecar.url}/openai/v1/chat/completions", {"Accept": "application/json"}
            async with http.post(url, json=with_tools(runs[number][:at]), headers=headers) as response:
                assert await response.read() == player.reply
            trajectory = response.headers["X-Trajectory-Id"]

            counts["steps"] += 1
            other = last_run.get(trajectory)
            if other is None:
                counts["splits"] += step > 0
            elif step == 0 or not is_the_same_so_far(runs[number], runs[other], turns[number][step - 1]):
                counts["wrong_joins"] += 1
                print(f"run {number + 1} joined run {other + 1} at its step {step + 1}")
            else:
                counts["swaps"] += other != number
            last_run[trajectory] = number
    counts["trajectories"] = len(last_run)
    return counts


def is_the_same_so_far(run, other, turn):
    """Clients drop the text beside a call and respell its arguments, so those are no difference."""

    def compared(message):
        return [(call.id, call.fingerprint) for call in CHAT.calls(message)] or message.get("content")

    return run is other or list(map(compared, run[: turn + 1])) == list(map(compared, other[: turn + 1]))


if __name__ == "__main__":
    runs = list(recordings(path for path in sys.argv[1:] if path != "--random-ids"))
    if "--random-ids" in sys.argv:
        draw = random.Random(0)
        runs = [with_random_ids(run, draw) for run in runs]
    counts = asyncio.run(interleave(runs))
    print(json.dumps(counts, indent=1, sort_keys=True))
    sys.exit(bool(counts["wrong_joins"] or counts["splits"]))
