"""The ledger, through the API and `runbrake spend`."""

import asyncio
import csv
import sys
from asyncio.subprocess import PIPE
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import TOKEN, eventually, free_port

PRICES = {"*": {"input": 3, "output": 15}}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


async def spend(admin_url, *arguments, token=TOKEN):
    command = [sys.executable, "-m", "runbrake", "spend", "--admin", admin_url, *arguments]
    process = await asyncio.create_subprocess_exec(
        *command, env={"RUNBRAKE_ADMIN_TOKEN": token}, stdout=PIPE, stderr=PIPE
    )
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


@pytest.mark.slow
async def test_the_ledger_is_the_sum_of_the_trajectories_and_outlives_them(fleet, provider):
    one, other = await fleet("tools: {search_web: {price: 0.01}}", trajectories={"idle": "100ms", "keep": "1s"})
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("search_web"), call("free"))
    await one.agent("chat", "a").run()
    await other.agent("anthropic-stream", "b").run()

    async def are_gone():
        async with one.http.get(
            f"{one.admin_url}/api/trajectories/b", headers={"Authorization": f"Bearer {TOKEN}"}
        ) as reply:
            return reply.status == 404

    await eventually(are_gone)
    report = await one.api("spend?by=team,model,tool")

    assert [(*row["by"].values(), Decimal(row["cost"]), row["calls"]) for row in report["rows"]] == [
        ("research", "", "search_web", Decimal("0.02"), 2),
        ("research", "test-model", "", provider.bill, 4),
    ]
    assert report["total"]["tokens"] == {"input": provider.input, "output": provider.output}


async def test_spend_by_team_as_a_table_and_as_csv(start, provider):
    provider.play(Turn("Done.", usage=USAGE))
    for team, calls in [("research", 2), ("sales", 1)]:
        proxy = await start(flags={"labels": {"team": team}})
        for _ in range(calls):
            await proxy.ask("chat", team)
        await proxy.api("spend")
    month = f"{datetime.now(UTC):%Y-%m}"

    _, table, _ = await spend(proxy.admin_url, "--by", "team", "--month", month)
    _, sheet, _ = await spend(proxy.admin_url, "--by", "team", "--month", month, "--csv")
    _, earlier, _ = await spend(proxy.admin_url, "--by", "team", "--month", "2020-02", "--csv")

    assert table.splitlines()[2:] == [
        "team        cost  estimated  calls  input_tokens  output_tokens",
        "research  0.0090     0.0000      2         2,000            200",
        "sales     0.0045     0.0000      1         1,000            100",
        "total     0.0135     0.0000      3         3,000            300",
    ]
    assert sheet.splitlines() == [
        "team,cost,estimated,calls,input_tokens,output_tokens,currency",
        "research,0.009,0,2,2000,200,USD",
        "sales,0.0045,0,1,1000,100,USD",
    ]
    assert earlier.splitlines() == sheet.splitlines()[:1]


async def test_a_models_name_stays_text(start):
    proxy = await start(prices=PRICES)
    await proxy.ask(model='=cmd|"x",\x1b[2J\n')

    (_, table, _), (_, sheet, _) = [await spend(proxy.admin_url, "--by", "model", *flag) for flag in ([], ["--csv"])]

    assert "\x1b" not in table + sheet
    assert list(csv.reader(sheet.splitlines()))[1][0] == '\'=cmd|"x",\\x1b[2J\\n'


async def test_a_tenant_sees_its_own_spend_alone(start):
    one, two = [await start(flags={"tenant": name}) for name in ("one", "two")]
    await one.ask()

    assert [row["by"] for row in (await one.api("spend?by=tenant"))["rows"]] == [{"tenant": "one"}]
    assert (await two.api("spend?by=tenant"))["rows"] == []


@pytest.mark.parametrize(
    ("arguments", "token", "says"),
    [
        (["--month", "12/2026"], TOKEN, "`month` must be a date of the form YYYY-MM"),
        (["--month", "2026-13"], TOKEN, "`month` must be a date of the form YYYY-MM"),
        (["--from", "2026-12-02", "--to", "2026-12-01"], TOKEN, "`from` must not be after `to`"),
        (["--by", "taem"], TOKEN, "no spend in this period has a label 'taem'"),
        ([], "wrong", "the token is not"),
        ([], "", "set RUNBRAKE_ADMIN_TOKEN"),
    ],
)
async def test_a_bad_question(start, arguments, token, says):
    proxy = await start()
    await proxy.ask()

    status, _, errors = await spend(proxy.admin_url, *arguments, token=token)

    assert says in errors
    assert status == (0 if "taem" in arguments else 2)


async def test_a_sidecar_that_is_not_there():
    status, _, errors = await spend(f"127.0.0.1:{free_port()}")

    assert (status, errors.startswith("runbrake: cannot use the admin listener")) == (2, True)
