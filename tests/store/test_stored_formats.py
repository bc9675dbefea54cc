"""What an earlier release stored opens whole. Each folder in `formats/` was written by one, and never changes."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "formats").glob("[0-9]*")), ids=lambda path: path.name
)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_counts_stops_spend_and_signed_history_all_survive(start, provider, servers, tmp_path, folder, kind):
    known = json.loads((folder / f"{kind}.json").read_text("utf-8"))
    for name in ("store.db", "dump.rdb"):
        shutil.copy(folder / name, tmp_path)
    proxy = await start(flags={"store": servers.standalone(f'dir "{tmp_path}"')[0]} if kind == "redis" else None)

    assert {name: (await proxy.trajectory(name))["cost"] for name in known["cost"]} == known["cost"]
    assert {row["id"]: row["cost"] for row in (await proxy.api("trajectories"))["trajectories"]} == known["cost"]
    assert (await proxy.trajectory("stopped"))["identified_by"] is None
    spend = await proxy.api(f"spend?from={known['day']}&to={known['day']}")
    assert Decimal(spend["total"]["cost"]) == sum(map(Decimal, known["cost"].values()))
    assert (await proxy.ask("chat", "stopped")).headers["X-Runbrake-Outcome"] == "step_limit"
    agent = proxy.agent("anthropic")
    agent.messages = known["messages"]
    await agent.run(say="Thanks.")
    refused, cleaned = provider.asked[-1].results
    assert ("budget_exceeded" in refused, "were cut" in cleaned, provider.asked[-1].signatures) == (True, True, 3)


def test_an_export_replays(runbrake, tmp_path, folder):
    (tmp_path / "c.yaml").write_text("policies: [{name: p, loops: {no_progress: strict}}]")

    done = runbrake("replay", "--json", "--config", "c.yaml", folder / "export.jsonl")

    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["id"], line["steps"], bool(line["first_refusal"])) for line in lines] == [
        ("run-1", 3, False),
        ("stopped", 5, True),
    ]
