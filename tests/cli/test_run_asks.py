"""`runbrake run` asks at its terminal about what waits for a person."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

# An SDK takes seconds to import, and these tests are not about one.
AGENT = """
import json, os, signal, sys, urllib.request
signal.signal(signal.SIGINT, lambda *_: sys.exit(7))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
def work(headers={}):
    messages = [{"role": "user", "content": "Do it."}]
    while True:
        body = json.dumps({"model": "test-model", "messages": messages}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        request.add_header("Content-Type", "application/json")
        try:
            message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        except OSError:
            return print("swallowed")
        if not message.get("tool_calls"):
            return print(message["content"])
        messages.append(message)
        for call in message["tool_calls"]:
            print("ran", call["function"]["name"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
"""
# A session's leader gains as its terminal the first one that it opens.
ON_A_TERMINAL = "import os, sys; os.setsid(); held = open(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
REFUNDS = "rules: [{name: refunds, tool: refund, approve: true}]"
ONE_STEP = "on_limit: pause\nlimits: {steps: 1}"


class Terminal:
    """A real pseudo-terminal. The run's standard streams are elsewhere, so all that shows here came by /dev/tty."""

    def __init__(self):
        self._ours, self._theirs = os.openpty()
        self.name = os.ttyname(self._theirs)
        self._shown = b""
        asyncio.get_running_loop().add_reader(self._ours, self._read)

    def _read(self):
        self._shown += os.read(self._ours, 65536)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    async def shows(self, text):
        """Wait for the text, and return all that has been shown since the last call."""
        await eventually(lambda: text.encode() in self._shown)
        before, found, self._shown = self._shown.partition(text.encode())
        return (before + found).decode()

    async def answer(self, keys):
        shown = await self.shows("[y/")
        self.type(keys)
        return shown

    def close(self):
        asyncio.get_running_loop().remove_reader(self._ours)
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture
async def terminal():
    terminal = Terminal()
    yield terminal
    terminal.close()


@pytest.fixture
async def launch(start):
    started = []

    async def launch(policy, terminal=None, script="work()", **sections):
        command = [sys.executable, "-m", "runbrake", "run", "--config", start.write(policy, **sections), "--"]
        command += [sys.executable, "-c", AGENT + script]
        if terminal:
            command = [sys.executable, "-c", ON_A_TERMINAL, terminal.name, *command]
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
        environment = {"RUNBRAKE_ACTOR": "ada"}
        started.append(
            await asyncio.create_subprocess_exec(*command, env=environment, start_new_session=not terminal, **streams)
        )
        return started[-1]

    yield launch
    for process in started:
        if process.returncode is None:
            process.terminate()
            await process.wait()


async def outcome(process):
    out, err = await asyncio.wait_for(process.communicate(), 20)
    return process.returncode, out.decode().splitlines(), err.decode()


async def test_only_a_yes_after_the_question_lets_a_call_run(launch, terminal, provider):
    long = "x" * 50_000
    refunds = [call("refund", to="\u202e\x9b2J", memo=long), *(call("refund", n=n) for n in range(2))]
    provider.play(*map(asks, refunds), Turn("Finished."))
    terminal.type("y\ny")
    process = await launch(REFUNDS, terminal)

    shown = await terminal.answer("\n")
    await terminal.answer("Yes\n")
    await terminal.answer("\x04")

    status, out, err = await outcome(process)
    assert (status, out) == (0, ["ran refund", "Finished."])
    assert (long in shown, "202e" in shown, shown.isascii(), "Run refund?" in shown) == (True, True, True, True)
    assert "  denied: the call of refund (2 times)\n  approved: the call of refund\n" in err


async def test_a_limit_is_raised_by_what_is_typed_or_offered_until_the_answer_is_no(launch, terminal, provider):
    provider.script = lambda asked: asks(call("read", n=asked.turns))
    process = await launch(ONE_STEP, terminal)

    first = await terminal.answer("lots\n")
    assert "'lots' is not a whole number" in await terminal.answer("0\n")
    assert "it needs at least 1" in await terminal.answer("3\n")
    assert "used 4 of 4 steps" in await terminal.answer("y\n")
    await terminal.answer("n\n")

    status, out, err = await outcome(process)
    assert (status, out) == (3, [*["ran read"] * 6, "swallowed"])
    for part in ("used 1 of 1 steps", "spent: 0.0", "time left: 2", "y grants steps 2"):
        assert part in first
    for part in ("ada would not raise the limit", "granted: steps 3", "granted: steps 2", "denied: a higher limit"):
        assert part in err


async def test_a_child_s_question_is_asked_and_the_grant_goes_to_the_limit_s_owner(launch, terminal, provider):
    turns = iter([Turn("Parent."), asks(call("dear")), Turn("Child.")])
    provider.script = lambda _: next(turns)
    child = {"limits": {"output_tokens": 100}, "tools": {"dear": {"price": 2}}}
    policies = [
        {"name": "child", "match": {"headers": {"X-Trajectory-Id": "kid"}}, **child},
        {"name": "parent", "on_limit": "pause", "limits": {"cost": 1, "output_tokens": 100}},
    ]
    script = """
own = os.environ["RUNBRAKE_URL"]
work()
os.environ["OPENAI_BASE_URL"] = own.replace("/t/", "/t/kid/parent/") + "/openai/v1"
work({"X-Trajectory-Id": "kid"})
"""
    process = await launch("", terminal, script, policies=policies)

    assert "kid is paused at a limit on cost" in await terminal.answer("0.50\n")
    assert "too little" in await terminal.answer("$2\n")

    status, out, err = await outcome(process)
    assert (status, out, "granted: cost 2 USD" in err) == (0, ["Parent.", "ran dear", "Child."], True)


async def test_the_question_ends_when_its_time_is_up(launch, terminal, provider):
    provider.play(asks(call("refund")), Turn("Not refunded."))
    script = "work(); sys.stdout.flush(); signal.pause()"
    process = await launch(REFUNDS + "\npause: {timeout: 0.5s}", terminal, script)

    assert await process.stdout.readline() == b"Not refunded.\n"
    await terminal.shows("no longer waits for an answer")
    terminal.type("\x03")

    status, _, err = await outcome(process)
    assert (status, "denied, since nobody answered in time: the call of refund" in err) == (7, True)


@pytest.mark.parametrize(("by_ctrl_c", "expected"), [(True, 7), (False, 3)])
async def test_the_question_ends_with_the_agent(launch, terminal, provider, by_ctrl_c, expected):
    provider.play(asks(call("refund")))
    process = await launch(REFUNDS, terminal)

    await terminal.answer("\x03" if by_ctrl_c else "")
    if not by_ctrl_c:
        process.terminate()

    status, out, err = await outcome(process)
    assert (status, out) == (expected, [])
    assert err.startswith("runbrake: the agent ended while it was paused: the rule 'refunds' asks a person")


async def test_with_no_terminal_all_is_denied_at_once(launch, provider):
    provider.play(asks(call("refund")), asks(call("read")))

    status, out, err = await outcome(await launch(f"on_limit: pause\nlimits: {{steps: 2}}\n{REFUNDS}"))

    assert (status, out) == (3, ["ran read", "swallowed"])
    assert "runbrake: denied the call of refund: there is no terminal" in err
    assert "runbrake: denied a higher limit on steps: there is no terminal" in err
    assert "there is no terminal" in str(provider.asked[1].body)
