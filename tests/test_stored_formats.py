"""What an earlier release stored opens whole. Each file in `formats/` was written by one, and never changes."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

FORMATS = sorted(Path(__file__).with_name("formats").glob("*.sql"))


@pytest.mark.parametrize("dump", FORMATS, ids=lambda path: path.stem)
async def test_counts_stops_spend_and_signed_history_all_survive(start, provider, tmp_path, dump):
    known = json.loads(dump.with_suffix(".json").read_text("utf-8"))
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(dump.read_text("utf-8"))
    proxy = await start()

    assert {name: (await proxy.trajectory(name))["cost"] for name in known["cost"]} == known["cost"]
    spend = await proxy.api(f"spend?from={known['day']}&to={known['day']}")
    assert Decimal(spend["total"]["cost"]) == sum(map(Decimal, known["cost"].values()))
    assert (await proxy.ask("chat", "stopped")).headers["X-Runbrake-Outcome"] == "step_limit"

    agent = proxy.agent("anthropic")
    agent.messages = known["messages"]
    await agent.run(say="Thanks.")
    assert (provider.asked[-1].told, provider.asked[-1].signatures) == (True, 2)
