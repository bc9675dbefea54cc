"""Seeded random runs: whatever the model asks for, the budgets hold and every request is one that a provider takes."""

import random
from collections import Counter

import pytest

from tests.support.provider import Turn, asks, call

POLICY = """
announce: true
limits: {refusals: 1000}
tools: {scarce: {calls: 3}, banned: {calls: 0}}
loops: {identical: {notice_at: 2, refuse_at: 3}}
"""


@pytest.mark.parametrize("seed", range(2))
async def test_any_run(start, provider, style, seed):
    proxy, chance = await start(POLICY), random.Random(seed)

    def script(asked):
        words = {"text": chance.choice(["", "Done."]), "thinking": chance.choice(["", "Hm."])}
        if chance.random() < 0.25:
            return Turn(**words | {"text": "Done."})
        names = chance.choices(["scarce", "banned", "free"], k=chance.choice([1, 1, 1, 2, 4]))
        return asks(*(call(name, f"call_{at}" if seed % 2 else None) for at, name in enumerate(names)), **words)

    provider.script = script
    agent = proxy.agent(style, prompt="Go on.")
    await agent.run()
    for _ in range(8):
        await agent.run(say="Go on.")

    ran, run = Counter(name for name, _ in agent.ran), await proxy.trajectory()
    assert (ran["banned"], ran["scarce"] <= 3) == (0, True)
    assert {name: use["calls"] for name, use in run["tools"].items() if use["calls"]} == ran
    assert (run["steps"], run["tokens"]["input"]) == (len(provider.asked), provider.input)
    provider.assert_history_only_grew()
