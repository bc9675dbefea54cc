"""The system's Chromium, which can reach nothing but loopback, and the ways in which tests drive the dashboard."""

import re
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.proxy import TOKEN

PATIENCE_MS = 60_000
PHONE = {"width": 360, "height": 700}
HOSTILE = '"><img src=x onerror=alert(1)><script>alert(2)</script>'
PLAIN_HOST = "console.test"
"""A name for loopback that Chromium does not trust as it does 127.0.0.1, so a page there is no secure context."""
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=PATIENCE_MS)


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or pytest.skip("no chromium on the PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


async def visit(page, admin_url, view=None, token=TOKEN):
    page.origin = admin_url
    await page.goto(f"{admin_url}/#token={token}" if token else admin_url)
    if view:
        await go(page, view)


async def go(page, view):
    await page.goto(f"{page.origin}/#/{view}")
    await expect(page.locator(f"nav [aria-current][href='#/{re.split('[/?]', view)[0]}']")).to_be_visible()
    await expect(page.locator("main[aria-busy=false]")).to_be_visible()


def named(page, role, name):
    return page.get_by_role(role, name=name, exact=True)


def ids(page, card):
    return named(page, "region", card).locator("a.id")


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(60):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    pytest.fail("the Tab key never reached it")
