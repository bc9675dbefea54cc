"""A client that retries the usual status of a stop gives up at once under `stop_status`."""

import pytest

from tests.frameworks.harness import run_script
from tests.support.provider import asks, call

pytestmark = pytest.mark.frameworks


async def test_mini_swe_agent_gives_up_on_a_403(start, provider, tmp_path):
    provider.script = lambda asked: asks(call("bash", command=f"echo {asked.turns}"))
    proxy = await start("limits: {steps: 3}\nstop_status: 403")

    done = await run_script("with_mini_swe_agent.py", proxy, tmp_path / "home")

    assert (len(provider.asked), len(done.requests)) == (3, 4), done.errors
    assert done.status != 0
    assert "[runbrake] step_limit" in done.errors
    trajectory = await proxy.settled(*done.trajectories)
    assert (trajectory["steps"], trajectory["outcome"]) == (3, "step_limit")
