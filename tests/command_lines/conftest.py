import socket

import pytest

from tests.command_lines.programs import BIN, ClaudeCode, Codex
from tests.command_lines.tap import Tap


@pytest.fixture
async def tap():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("these programs must see only loopback: run pytest inside tests/support/isolated")
    if not BIN.is_dir():
        pytest.fail(f"the packages in tests/command_lines/package.json are not installed in {BIN.parents[1]}")
    async with Tap() as tap:
        yield tap


@pytest.fixture
def guard(start, tap):
    """Like `start`, behind the tap. The programs keep their default models, which may be unpriced."""

    async def guard(policy, **sections):
        proxy = await start(policy, **{"unknown_model_price": {"input": 3, "output": 15}} | sections)
        tap.target = proxy.url
        return proxy

    return guard


@pytest.fixture
def claude(tmp_path, tap):
    return ClaudeCode(tmp_path, tap)


@pytest.fixture
def codex(tmp_path, tap):
    return Codex(tmp_path, tap)


@pytest.fixture(params=[ClaudeCode, Codex])
def program(request, tmp_path, tap):
    return request.param(tmp_path, tap)
