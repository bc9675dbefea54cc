"""Runs the same stuck agent without runbrake and with it, and tells the story."""

import secrets
import textwrap

import aiohttp
import yaml

from runbrake.config.schema import Config
from runbrake.demo import agent, model
from runbrake.demo.model import ScriptedModel
from runbrake.sidecar import Settings, running

POLICY = """\
limits: {steps: 12, refusals: 2}
tools:
  search_web: {calls: 3}
"""
GATE = "critique: {revisions: 1, on_fail: stop}\n"
TURNS = 100
"""After so many turns, the demo itself ends a run that nothing else does."""
_WIDTH = 80


def _say(label: str, text: str) -> None:
    print(textwrap.fill(text, _WIDTH, initial_indent=f"   {label:<16}", subsequent_indent=" " * 19))


def _say_spent(scripted: ScriptedModel, run: agent.Run) -> None:
    searches = "1 search" if run.searches == 1 else f"{run.searches} searches"
    _say("spent", f"{scripted.calls} model calls, {searches}, {scripted.tokens:,} tokens, ${scripted.bill:.2f}")


async def _run_alone(scripted: ScriptedModel) -> None:
    async with model.serving(scripted.handle) as url:
        run = await agent.run(f"{url}/v1", model.NAME, TURNS)
    no_answer = f"no answer. It was still searching when the demo ended it after {TURNS} steps."
    _say("the agent got", run.answer or no_answer)
    _say_spent(scripted, run)


async def _run_behind_runbrake(scripted: ScriptedModel, policy: str) -> None:
    token = secrets.token_hex()
    async with (
        model.serving(scripted.handle) as url,
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as admin,
    ):
        config = {
            "upstreams": {"openai": {"kind": "openai", "url": url}},
            "prices": {model.NAME: model.PRICE},
            "policies": [{"name": "demo", **yaml.safe_load(policy)}],
        }
        async with running(Config.model_validate(config), Settings("memory://", admin_token=token)) as sidecar:
            run = await agent.run(f"{sidecar.url}/t/run-1/openai/v1", model.NAME, TURNS)
            async with admin.get(f"{sidecar.admin_url}/api/trajectories/run-1") as response:
                recorded = await response.json()
    if scripted.listens:
        _say("the model read", scripted.observations[0])
    else:
        _say("the model read", f"that observation {len(scripted.observations)} times, and asked again")
    _say("the agent got", run.answer or run.error or "nothing")
    _say_spent(scripted, run)
    _say("runbrake says", f"outcome {recorded['outcome']}, cost ${recorded['cost']}")


async def show() -> None:
    price = f"${model.PRICE['input']} in and ${model.PRICE['output']} out per million tokens"
    print("The proxy and the agent loop below are real. The model is SCRIPTED: it searches")
    print(f"until it is told to stop, at {price}.")
    print(f"\nTask: {agent.TASK}\n\n1. Without runbrake\n")
    await _run_alone(ScriptedModel(listens=True))
    print("\n2. With runbrake: the same agent, another base URL, and this policy\n")
    print(textwrap.indent(POLICY, " " * 6))
    await _run_behind_runbrake(ScriptedModel(listens=True), POLICY)
    print("\n3. With runbrake, and a model that does not listen\n")
    await _run_behind_runbrake(ScriptedModel(listens=False), POLICY)
    print("\n4. Without runbrake, and a model that guesses\n")
    await _run_alone(ScriptedModel(listens=True, guesses=True))
    print("\n5. The same model behind the critique gate. The critic is scripted too\n")
    print(textwrap.indent(GATE, " " * 6))
    await _run_behind_runbrake(ScriptedModel(listens=True, guesses=True), GATE)
