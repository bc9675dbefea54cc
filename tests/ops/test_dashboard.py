"""The dashboard, in a real browser, in front of a real proxy."""

import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.ops.browser import HOSTILE, go, ids, named, tab_to, visit
from tests.support.provider import Turn, asks, call
from tests.support.proxy import TOKEN
from tests.support.team import run_a_team

pytestmark = pytest.mark.ops

VIEWS = ("live", "waiting", "trajectories", "outcomes", "spend", "waste", "trajectories/run-1")


async def running(proxy, provider, **steps):
    provider.script = lambda asked: asks(call("read"))
    for name, count in steps.items():
        for number in range(count):
            await proxy.ask(trajectory=name, prompt=f"Step {number}")


async def test_the_token_leaves_the_url_and_lasts_until_sign_out(page, start):
    page.expected.add(401)
    await visit(page, (await start()).admin_url)
    await expect(page.get_by_text("Nothing is running")).to_be_visible()
    assert TOKEN not in page.url

    await page.reload()
    await named(page, "button", "Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_focused()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_wrong_token_is_said_and_signing_in_leads_to_the_linked_view(page, start):
    page.expected.add(401)
    page.origin = (await start()).admin_url
    await page.goto(f"{page.origin}/#/spend")
    field = page.get_by_label("Admin token")
    await field.fill("wrong ✓")
    await field.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("That token is wrong")

    await field.fill(f" {TOKEN} ")
    await field.press("Enter")
    await expect(page.get_by_text("No budget is in use")).to_be_visible()
    for view, words in (("trajectories", "No trajectories yet"), ("outcomes", "No trajectories here")):
        await go(page, view)
        await expect(page.get_by_text(words)).to_be_visible()


async def test_an_api_that_is_off_is_said(page, start):
    page.expected.add(401)
    await visit(page, (await start("", {"admin_token": None})).admin_url, token=None)

    await expect(named(page, "heading", "The admin API is off")).to_be_visible()


async def test_a_failed_reload_a_store_that_is_down_and_a_lost_proxy_are_said(page, start, provider, servers):
    page.expected |= {0, 503}
    url, [redis] = servers.standalone()
    proxy = await start.process(arguments=["--store", url])
    await running(proxy, provider, busy=1)
    await visit(page, proxy.admin_url)
    alert = page.get_by_role("alert")
    await expect(ids(page, "Running")).to_have_text(["busy"])

    with open(proxy.arguments[1], "a") as config:
        config.write("polices: []\n")
    await expect(alert).to_contain_text(re.compile("The config failed to reload.*polices"))

    redis.freeze()
    await expect(alert).to_contain_text("The store is down")
    await expect(ids(page, "Running")).to_have_text(["busy"])
    redis.thaw()
    await expect(alert).not_to_contain_text("The store is down")

    await proxy.kill()
    await expect(alert).to_contain_text("runbrake cannot be reached")


async def test_the_live_view_reorders_by_itself_and_keeps_focus_and_scroll(page, start, provider):
    proxy = await start()
    await running(proxy, provider, first=2, second=1)
    await page.set_viewport_size({"width": 1100, "height": 400})
    await visit(page, proxy.admin_url)
    await expect(ids(page, "Running")).to_have_text(["first", "second"])
    await named(page, "button", "Stop second").focus()
    scrolled = await page.evaluate("scrollTo(0, 200), scrollY")

    await running(proxy, provider, second=3)

    await expect(ids(page, "Running")).to_have_text(["second", "first"])
    await expect(named(page, "button", "Stop second")).to_be_focused()
    assert await page.evaluate("scrollY") == scrolled == 200


async def test_a_hidden_page_asks_nothing_until_it_is_seen(page, start, provider):
    proxy = await start()
    await page.clock.install()
    await page.add_init_script("""
        Object.defineProperty(document, "hidden", {value: true, writable: true});
        const send = fetch;
        window.asked = 0;
        window.fetch = (...given) => (window.asked++, send(...given));
    """)
    await visit(page, proxy.admin_url, "live")
    asked = await page.evaluate("asked")
    await running(proxy, provider, late=1)

    await page.clock.run_for(120_000)
    assert await page.evaluate("asked") == asked
    await page.evaluate("document.hidden = false, document.dispatchEvent(new Event('visibilitychange'))")
    await expect(ids(page, "Running")).to_have_text(["late"])


async def test_the_keyboard_alone_finds_reads_stops_and_resumes_the_dearest(page, start, provider):
    proxy = await start()
    await running(proxy, provider, cheap=1, dear=3)
    await visit(page, proxy.admin_url)
    press = page.keyboard.press

    await tab_to(page, ids(page, "Running").first)
    await press("Enter")
    await expect(named(page, "heading", "dear")).to_be_focused()
    await expect(named(page, "region", "Timeline")).to_contain_text("step 3: test-model")

    await tab_to(page, named(page, "button", "Stop dear"))
    await press("Enter")
    await expect(named(page, "button", "Cancel")).to_be_focused()
    await press("Escape")
    await expect(named(page, "button", "Stop dear")).to_be_focused()
    assert (await proxy.trajectory("dear"))["state"] == "active"

    await press("Enter")
    await press("Shift+Tab")
    await page.keyboard.type("too dear")
    await press("Enter")
    await expect(page.locator(".body .banner")).to_contain_text("An operator stopped it: too dear")
    assert (await proxy.ask(trajectory="dear")).headers["X-Runbrake-Outcome"] == "killed"

    await expect(named(page, "button", "Resume dear")).to_be_focused()
    await press("Enter")
    await expect(named(page, "button", "Stop dear")).to_be_focused()
    assert (await proxy.ask(trajectory="dear")).status == 200


async def test_a_stop_from_the_live_view_moves_the_row(page, start, provider):
    proxy = await start()
    await running(proxy, provider, cheap=1, dear=2)
    await visit(page, proxy.admin_url)

    await named(page, "button", "Stop dear").click()
    await named(page, "button", "Stop it").click()

    await expect(ids(page, "Running")).to_have_text(["cheap"])
    await expect(ids(page, "Recently stopped")).to_have_text(["dear"])


async def test_the_list_is_paged_and_filtered_and_a_bad_filter_is_explained(page, start):
    page.expected |= {400, 404}
    proxy = await start()
    for number in range(52):
        await proxy.ask(trajectory=f"run-{number:02}")
    await visit(page, proxy.admin_url, "trajectories?sort=steps")
    await expect(ids(page, "Results")).to_have_count(50)

    await named(page, "link", "Next page").click()
    await expect(ids(page, "Results")).to_have_text(["run-01", "run-00"])
    await page.get_by_label("Id contains").fill("n-5")
    await page.keyboard.press("Enter")
    await expect(ids(page, "Results")).to_have_text(["run-51", "run-50"])
    await expect(page.get_by_label("Id contains")).to_be_focused()
    await page.reload()
    await expect(ids(page, "Results")).to_have_text(["run-51", "run-50"])

    await page.get_by_label("Outcome").select_option("killed")
    await expect(page.get_by_text("No trajectory fits")).to_be_visible()
    await page.get_by_label("Label").fill("research")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("KEY=VALUE")
    await named(page, "link", "Clear filters").click()
    await expect(ids(page, "Results")).to_have_count(50)
    await expect(page.get_by_label("Id contains")).to_have_value("")

    await go(page, "trajectories/absent%")
    await expect(page.get_by_text("No trajectory has this id")).to_be_visible()


async def test_outcomes_draw_the_limits_and_lead_to_the_list_and_the_reason(page, start, provider):
    proxy = await start("limits: {steps: 3, cost: 5}")
    await proxy.ask(trajectory="done")
    await running(proxy, provider, stuck=4)
    await visit(page, proxy.admin_url, "outcomes?policy=test&since=1h")

    steps = named(page, "region", "Steps per trajectory")
    await expect(steps.locator(".mark")).to_have_text("test: limit 3")
    await steps.get_by_text("Show as a table").click()
    await expect(steps.locator("td")).to_have_text(["0 to 1", "1", "2", "0", "3", "1"])
    await expect(named(page, "region", "Cost per trajectory")).to_contain_text("Not drawn: test: limit $5.00")

    await named(page, "link", "Step limit").click()
    await expect(ids(page, "Results")).to_have_text(["stuck"])
    await expect(page.get_by_label("Period")).to_have_value("1h")
    await named(page, "link", "stuck").click()
    await expect(page.locator(".body .banner")).to_contain_text("It has used 3 of 3 steps")


async def test_spend_is_shown_by_team_or_another_label_in_the_configs_currency(page, start, provider):
    sections = {
        "currency": "GBP",
        "usd_rate": 0.8,
        "budgets": {"team-month": {"cost": 50, "per": "month", "by": ["label.team"]}},
    }
    provider.play(Turn("Done.", usage={"prompt_tokens": 1_000_000, "completion_tokens": 0}))
    for team, runs in (("red", 1), ("blue", 2)):
        proxy = await start("", {"labels": {"team": team, "env": "prod"}}, **sections)
        for number in range(runs):
            await proxy.ask(trajectory=f"{team}-{number}")
    await visit(page, proxy.admin_url, "spend?period=7d")
    rows = named(page, "region", "Where it went").locator("tbody tr")

    await expect(rows).to_contain_text(["blue£6.00", "red£3.00"])
    await expect(page.locator(".budget")).to_contain_text(["£6.00 of £50.00", "£3.00 of £50.00"])
    await page.get_by_label("Group by another label").fill("env")
    await page.keyboard.press("Enter")
    await expect(rows).to_contain_text(["prod£9.00"])
    await named(page, "link", "prod").click()
    await expect(ids(page, "Results")).to_have_count(3)


async def test_a_budget_shows_its_unit_its_window_and_since_when_it_is_counted(page, start):
    proxy = await start(budgets={"quotes": {"calls": 5, "tool": "partner", "per": "10m"}})
    await proxy.post("/partner/x")
    await visit(page, proxy.admin_url, "spend")

    await expect(page.locator(".budget")).to_contain_text("1 of 5 calls in any 10m")
    await expect(page.locator(".budget")).to_contain_text("partner · 4 left · counted since")


async def test_spend_is_shown_by_end_user_where_the_ledger_keeps_them(page, start):
    proxy = await start(ledger={"users": True})
    await proxy.ask(user="<b>ann</b>")
    await visit(page, proxy.admin_url, "spend")

    await named(page, "link", "user").click()

    await expect(named(page, "region", "Where it went").locator("tbody tr")).to_contain_text(["<b>ann</b>"])


async def test_a_long_timeline_is_folded_and_can_be_turned_round(page, start, provider):
    proxy = await start()
    await running(proxy, provider, long=40)
    await visit(page, proxy.admin_url, "trajectories/long")

    await page.get_by_role("link", name="entries between").click()
    await expect(page.locator(".is-step")).to_have_count(40)
    await named(page, "link", "Newest first").click()
    await expect(page.locator(".is-step").first).to_contain_text("step 40:")


async def test_hostile_names_ids_and_results_stay_text(page, start, provider, partner):
    async def answer(_):
        return web.Response(text=HOSTILE, content_type="text/html")

    name, partner.answer = f"a/b?c#d%2F%&{HOSTILE}", answer
    proxy = await start("tools: {'*': {calls: 1}}", {"labels": {"team": HOSTILE}})
    provider.play(asks(call(HOSTILE, q=HOSTILE)), asks(call(HOSTILE)), Turn("Done."))
    for number in range(2):
        await proxy.ask(trajectory=name, prompt=f"Step {number}")
    await proxy.post("/partner/v1/quote", name, json={"q": HOSTILE})
    await visit(page, proxy.admin_url, "spend")
    await named(page, "link", HOSTILE).click()
    await named(page, "link", name).click()
    await page.reload()

    await expect(page.locator("h1")).to_have_text(name)
    await expect(page.locator(".is-refusal")).to_contain_text([f"{HOSTILE} was refused"])
    await expect(page.locator(".is-refusal")).to_contain_text("[runbrake] budget_exceeded")
    await expect(page.locator(".is-hidden")).to_contain_text("hidden from the agent")
    await expect(page.locator(".is-result")).to_contain_text("<script>alert(2)</script>")
    await named(page, "button", f"Stop {name}").click()
    await page.get_by_label("Note").fill(HOSTILE)
    await named(page, "button", "Stop it").click()
    await expect(page.locator(".body .banner")).to_contain_text(HOSTILE)
    await expect(page.locator("body script, img[src=x]")).to_have_count(0)
    await named(page, "button", f"Resume {name}").click()
    await expect(page.get_by_role("status")).to_contain_text(f"Resumed {name}")


async def test_a_team_shows_its_conversations_and_children_and_a_lone_run_neither(page, start, provider):
    proxy = await start()
    leader = await run_a_team(proxy, provider, child=HOSTILE)
    await proxy.ask(trajectory="alone")
    await page.set_viewport_size({"width": 360, "height": 700})
    await visit(page, proxy.admin_url, f"trajectories/{leader}")

    await expect(page.locator(".tags")).to_contain_text("followed by inference")
    await expect(named(page, "region", "Conversations").locator("tbody tr")).to_contain_text(
        [re.compile(r"Main.*opened the trajectory\$6.00"), re.compile(r"Sub-agent.*its task is an argument.*\$3.00")]
    )
    children = named(page, "region", "Children")
    await expect(children).to_contain_text("the whole tree: $18.00 in 6 steps")
    await expect(children.locator("td:nth-child(3)")).to_have_text(["$6.00", "$3.00"])
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    await named(page, "link", HOSTILE).click()
    await expect(page.locator("h1")).to_have_text(HOSTILE)
    await named(page, "link", f"child of {leader}").click()
    await expect(page.locator("h1")).to_have_text(leader)

    await go(page, "trajectories/alone")
    await expect(page.locator(".tags")).to_contain_text("named by its header")
    await expect(page.locator(".body h2")).to_have_text(["Tools", "Timeline"])


async def test_every_view_fits_a_phone_in_the_dark(page, start, provider):
    proxy = await start("limits: {steps: 9}", budgets={"all": {"cost": 5, "per": "day"}})
    await running(proxy, provider, **{"run-1": 3, "x" * 200: 1})
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await visit(page, proxy.admin_url)

    for view in (*VIEWS, f"trajectories/{'x' * 200}"):
        await go(page, view)
        await expect(page.locator(".body .card").first).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, view
