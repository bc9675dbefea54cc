"""Agents that share no evidence are separate trajectories, until the run is given an id."""

import pytest

from tests.frameworks.teams import NEED_AN_ID
from tests.frameworks.trial import Trial, ends

pytestmark = pytest.mark.frameworks


@pytest.fixture
def trial(name, start, provider, tmp_path):
    return Trial(NEED_AN_ID[name], start, provider, tmp_path / "home")


@pytest.mark.parametrize(
    ("name", "steps"), [("agents-side-by-side", [3, 3]), ("autogen-selector", [1, 7]), ("strands-swarm", [4, 3])]
)
async def test_agents_that_share_no_evidence_are_separate_trajectories(trial, steps):
    trajectories = await trial.run()

    trial.assert_healthy()
    assert ends(trajectories) == [(each, "completed") for each in steps]


@pytest.mark.parametrize("name", NEED_AN_ID)
async def test_an_id_makes_them_one(trial):
    trajectories = await trial.run(trajectory="job-7")

    trial.assert_healthy()
    assert ends(trajectories) == [(trial.answered, "completed")]


@pytest.mark.parametrize("name", NEED_AN_ID)
async def test_an_id_puts_them_under_one_step_cap(trial):
    cap = trial.team.cut

    trajectories = await trial.run(f"limits: {{steps: {cap}}}", trajectory="job-7")

    assert trial.answered == cap
    assert ends(trajectories) == [(cap, "step_limit")]
    trial.assert_told("step_limit")
