"""Pays the SDKs' first-use costs before a test in which a pause of the event loop would matter."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from aiohttp.test_utils import TestServer

from tests.support import bedrock_client
from tests.support.agent import ALL_STYLES, Agent
from tests.support.provider import Provider, Turn, asks, call
from tests.support.proxy import KEY


def warm_up_sdks():
    """Run a short conversation in every style, straight against the provider.

    An SDK imports modules and builds its models' validators when it first meets a reply, which blocks the event loop
    for most of a second. A proxy on that loop would take the pause for an outage of Redis.
    """
    # The caller's thread may already have an event loop.
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, _converse_in_every_style()).result()


async def _converse_in_every_style():
    provider = Provider()
    async with TestServer(provider.application()) as server:
        url = f"http://127.0.0.1:{server.port}"
        environment = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "GOOGLE_GEMINI_BASE_URL": url}
        environment |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)
        environment |= bedrock_client.environment(url, KEY)
        for style in ALL_STYLES:
            provider.play(asks(call("search_web"), text="Looking.", thinking="Hm."), Turn("Done."))
            agent = Agent(style, environment)
            try:
                await agent.run()
            finally:
                await agent.close()
