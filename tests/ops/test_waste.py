"""The dashboard's view of waste, in a real browser."""

import pytest
from playwright.async_api import expect

from tests.ops.browser import HOSTILE, PHONE, go, ids, named, tab_to, visit
from tests.support.provider import Turn, asks, call

pytestmark = pytest.mark.ops


async def reading(proxy, provider, name, pages, tool="read", **options):
    provider.play(*(asks(call(tool, number=number)) for number in range(pages)), Turn("Done."))
    tools = {tool: lambda number: f"Page {'abcdef'[number] * 4} says little. " * 1500}
    await proxy.agent("chat", name, tools=tools, **options).run()


async def test_a_line_has_its_fix_and_leads_by_keyboard_to_the_runs_that_cost_most(page, start, provider):
    proxy = await start(flags={"read_token": "fake-read-token"})
    await visit(page, proxy.admin_url, "waste", token="fake-read-token")
    await expect(page.get_by_text("No steps here")).to_be_visible()
    await reading(proxy, provider, "cheap", 2)
    await reading(proxy, provider, "dear", 4)

    await go(page, "waste?since=1h")

    card = named(page, "region", "Results sent again")
    await expect(card.locator("li code")).to_have_text("tools.read.max_result_bytes: 20kB")
    await expect(card.locator(".amount")).to_have_text("~$0.18")
    await expect(page.get_by_text("The lines overlap")).to_be_visible()
    await tab_to(page, card.locator("summary"))
    await page.keyboard.press("Enter")
    await expect(ids(page, "Results sent again")).to_have_text(["dear", "cheap"])
    await tab_to(page, named(page, "link", "dear"))
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text("dear")


async def test_a_tools_name_stays_text_on_a_phone_and_a_model_with_no_price_shows_tokens(page, start, provider):
    proxy = await start()
    await reading(proxy, provider, "run-1", 2, tool=HOSTILE, model="no-such-model")
    await page.set_viewport_size(PHONE)

    await visit(page, proxy.admin_url, "waste")

    card = named(page, "region", "Results sent again")
    await expect(card.locator("strong").first).to_have_text(HOSTILE)
    await expect(card.locator(".amount")).to_contain_text("tokens")
    await expect(page.locator(".banner")).to_contain_text("no-such-model has no price")
    await expect(named(page, "link", "Waste")).to_be_in_viewport(ratio=1)
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
