from contextlib import AsyncExitStack

import pytest

from tests.support.clouds import Clouds


@pytest.fixture
async def clouds(tmp_path, provider):
    clouds = Clouds(tmp_path)
    async with AsyncExitStack() as stack:
        await clouds.start(stack, provider)
        yield clouds
    assert clouds.turned_away == []
