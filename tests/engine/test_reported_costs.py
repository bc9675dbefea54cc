"""A cost that a tool reports while a reply is streaming can refuse a call in that reply, so the call is held."""

import pytest
from aiohttp import web

from tests.support.agent import ALL_STYLES, ERRORS
from tests.support.provider import Turn, asks, call

CEILINGS = {
    "cost": {"policy": "limits: {cost: 1}"},
    "shared budget": {"budgets": {"day": {"cost": 1, "per": "day"}}},
}


@pytest.mark.parametrize("ceiling", CEILINGS)
@pytest.mark.parametrize("style", [style for style in ALL_STYLES if "stream" in style])
async def test_a_call_that_a_reported_cost_refuses_never_reaches_the_agent(start, provider, partner, style, ceiling):
    async def dear(_):
        return web.Response(text="quoted", headers={"X-Tool-Cost": "1.00"})

    async def while_the_call_is_open(_):
        provider.play(Turn("Done."))
        assert (await proxy.post("/quote")).status == 200
        return asks(call("quote"), call("search_web"))

    partner.answer, provider.script = dear, while_the_call_is_open
    proxy = await start(**CEILINGS[ceiling], upstreams={"quote": {"kind": "http", "url": partner.url}})
    agent = proxy.agent(style)

    with pytest.raises(ERRORS, match="has spent"):
        await agent.run()

    tools = (await proxy.trajectory())["tools"]
    assert (tools["quote"]["refused"], [name for name, _ in agent.ran]) == (1, ["search_web"])
