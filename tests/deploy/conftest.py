from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.deploy.cluster import control_plane
from tests.deploy.image import build
from tests.deploy.node import Node
from tests.deploy.programs import folder_in_memory, only_loopback


@pytest.fixture(scope="session")
def scratch():
    with folder_in_memory() as folder:
        yield folder


@pytest.fixture(scope="session")
def building(request, scratch):
    """The image takes minutes, so it is built beside the tests that do not need it."""
    is_needed = any("image" in item.fixturenames for item in request.session.items)
    (folder := scratch / "image").mkdir()
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(build, folder) if is_needed else None


@pytest.fixture(scope="session")
def network(building):
    """The build's thread starts first, and so keeps the machine's network for its downloads."""
    with only_loopback():
        yield


@pytest.fixture(scope="session")
def image(building, network):
    return building.result()


@pytest.fixture(scope="session")
def cluster(scratch, network):
    (folder := scratch / "cluster").mkdir()
    with control_plane(folder) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
async def node(image, tmp_path):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        with Node(image, tmp_path, http) as node:
            yield node
