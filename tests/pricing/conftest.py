import pytest


@pytest.fixture
def settled():
    """The latest `step_settled` event of a trajectory."""

    async def settled(proxy, trajectory="run-1"):
        events = (await proxy.trajectory(trajectory))["events"]
        return [event for event in events if event["type"] == "step_settled"][-1]

    return settled
