"""The system's Chromium, which can reach nothing but loopback."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium") or pytest.skip("no chromium on the PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser
