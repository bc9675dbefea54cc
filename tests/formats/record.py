"""Writes the fixtures of the newest format from real traffic.

For a new format, make `traffic` cause the events that need it, and then run this once:

.venv/bin/pytest tests/formats/record.py
"""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from runbrake.core.records import CODEC
from tests.support import critic
from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

FOLDER = Path(__file__).with_name(str(CODEC.formats[-1]))
POLICY = """
limits: {steps: 5, cost: 5}
critique: {}
tools: {banned: {calls: 0}, read: {max_result_bytes: 200}, call_external_api: {price: 0.02}}
loops: {no_progress: balanced}
"""
FOR_LONG = {"trajectories": {"keep": "3650d", "idle": "3650d", "transcripts": True}, "ledger": {"keep": "3650d"}}


async def traffic(proxy, provider):
    turns = [
        asks(call("banned"), call("read"), thinking="Look."),
        Turn("Wrong.", thinking="Guess."),
        Turn("Right.", thinking="Read."),
    ]
    critic.play(provider, turns, [critic.FAIL, critic.PASS])
    agent = proxy.agent("anthropic", tools={"read": lambda: "word " * 100})
    await agent.run()
    await proxy.post("/partner/v1/quote")
    provider.script = lambda asked: asks(call("read"))
    with suppress(*ERRORS):
        await proxy.agent("chat", "stopped", tools={"read": lambda: "the same"}).run()
    runs = {name: await proxy.trajectory(name) for name in ("run-1", "stopped")}
    await proxy.api("trajectories")
    day = (await proxy.api("spend?by=day"))["rows"][0]["by"]["day"]
    return {"day": day, "cost": {name: run["cost"] for name, run in runs.items()}, "messages": agent.messages}


async def test_record(start, provider, servers, tmp_path):
    FOLDER.mkdir()
    url, [redis] = servers.standalone()
    for kind, store in (("sqlite", start.store), ("redis", url)):
        proxy = await start(POLICY, {"store": store}, budgets={"all": {"cost": 100, "per": "month"}}, **FOR_LONG)
        (FOLDER / f"{kind}.json").write_text(json.dumps(await traffic(proxy, provider), indent=1) + "\n")
    exports = [await proxy.api(f"trajectories/{name}/export") for name in ("run-1", "stopped")]
    (FOLDER / "export.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in exports))
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.execute("VACUUM INTO ?", [str(FOLDER / "store.db")])
    await eventually(redis.client.save)
    shutil.copy(redis.folder / "dump.rdb", FOLDER / "dump.rdb")
