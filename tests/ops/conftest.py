import re

import pytest

from tests.ops.browser import PATIENCE_MS, chromium
from tests.support.proxy import TOKEN


@pytest.fixture
async def page(start):
    """Any error in the page fails the test, but for the API's own refusals, which Chromium logs by itself."""
    async with chromium() as browser:
        page, problems = await browser.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.expected = set()

        def on_console(message):
            status = re.match(r"Failed to load resource: .*?(?:status of (\d+)|net::ERR_\w+)", message.text)
            if message.type == "error" and not (status and int(status[1] or 0) in page.expected):
                problems.append(message.text)

        def on_request(request):
            if request.url.split("/")[2] != page.origin.split("/")[2] or TOKEN in request.url.partition("#")[0]:
                problems.append(request.url)

        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        yield page
        assert problems == []
