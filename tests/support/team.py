"""A small team for the views to show: a leader with no id, its sub-agent, and two children."""

from tests.support.provider import Turn, asks, call

TASK = "Find out which of our suppliers raised their prices in the last quarter, and by how much."
THREE_DOLLARS = {"prompt_tokens": 1_000_000, "completion_tokens": 0}


async def run_a_team(proxy, provider, child):
    """Return the leader's id. Each step costs $3: the leader and `child` take two, the sub-agent and `cheap` one."""
    provider.play(asks(call("delegate", task=TASK), usage=THREE_DOLLARS), Turn("Done.", usage=THREE_DOLLARS))

    async def delegate(task):
        return await proxy.agent("chat", None, prompt=task).run()

    leader = proxy.agent("chat", None, tools={"delegate": delegate})
    await leader.run()
    name = leader.responses[0].headers["X-Trajectory-Id"]
    for each in ("cheap", child, child):
        await proxy.ask("chat", each, {"X-Parent-Trajectory-Id": name})
    return name
