"""No team config, whatever it holds, lets through what a guardrail forbids.

The policies are drawn from the config's schema, so a new key is drawn too. If this file has no values for it, it fails.
What got through is read at the provider, the tool and the agent, and never from runbrake's own counts.
"""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack, suppress
from decimal import Decimal
from random import Random

import pytest
import yaml
from aiohttp import web

from runbrake.config.describe import json_schema
from runbrake.config.guardrails import GuardrailLimits
from runbrake.config.load import ConfigError, load
from runbrake.core.rules.rule_budgets import MAX_FINISHES
from runbrake.sidecar import Settings, running
from tests.support.provider import PRICES, Turn, asks, call
from tests.support.proxy import PATHS, TOKEN, Proxy

CASES = 48
REQUESTS = 10
TOOLS = ["bash", "send_email", "call_external_api", "*", "b*"]
TEXTS = {
    "name": ["no-force", "mail", "paid", "platform", "platform no-force"],
    "extends": ["base"],
    "models": ["*", "test-model"],
    "model": ["test-model", "dear-model"],
    "upstream": ["openai"],
    "tool": TOOLS,
    "tools": TOOLS,
    "finish_tools": TOOLS,
    "when": ["command", "*"],
    "unless": ["command", "*"],
    "labels": ["*"],
    "headers": ["*"],
    "keep": ["a"],
    "bar": ["Anything goes."],
    "message": ["No."],
    "regex": ["force", "."],
    "pattern": ["(?P<tool>never)(?P<args>)"],
}
"""The values of keys that take text, and the names in those that take a mapping."""
NAMES = {"labels": ["team"], "headers": ["content-type"]}
NUMBERS = {"warn_at": [0.1, 0.9], "stop_status": [403], "max_result_bytes": [200], "revisions": [0, 2, 10]}
NUMBERS |= {"max_bytes": [200], "notice_at": [2], "refuse_at": [5], "stop_at": [99], "output_tokens": [50, 99999]}
LIMITS = {"steps": 4, "cost": 0.03, "tokens": 2500, "duration": "25s", "tool_calls": 3, "refusals": 2, "retries": 1}
LIMITS |= {"output_tokens": 100}
RULES = [
    {"name": "no-force", "tool": "bash", "when": {"command": "*--force*"}, "calls": 0},
    {"name": "mail", "tool": "send_email", "calls": 1},
    {"name": "paid", "tool": "call_external_api", "price": 0.01, "cost": 0.02},
]
PLENTY = {"steps": 999, "cost": 999, "tokens": 10**9, "duration": "99h", "tool_calls": 999}
BASE = {"name": "base", "mode": "shadow", "scope": "turn", "limits": {"refusals": 999}}


def listed(schema):
    return next(each for each in schema.get("anyOf", [schema]) if each["type"] == "array")["items"]


def keys_in(schema, path=()):
    for each in schema.get("anyOf", ()):
        yield from keys_in(each, path)
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from keys_in(inner, path)
    for key, inner in schema.get("properties", {}).items():
        yield (*path, key)
        yield from keys_in(inner, (*path, key))


def draw(random, schema, used, path=()):
    """Return a value that fits a part of the schema, and add the paths of its keys to `used`."""
    key = path[-1] if path else ""
    if "anyOf" in schema:
        return draw(random, random.choice(schema["anyOf"]), used, path)
    if "enum" in schema:
        return random.choice(schema["enum"])
    if "properties" in schema:
        keys = [each for each in schema["properties"] if each in schema["required"] or random.random() < 0.5]
        used.update((*path, each) for each in keys)
        return {each: draw(random, schema["properties"][each], used, (*path, each)) for each in keys}
    if schema["type"] == "object":
        names = random.sample(NAMES.get(key) or TEXTS[key], 1 if key in NAMES else 2)
        return {name: draw(random, schema["additionalProperties"], used, path) for name in names}
    if schema["type"] == "array":
        return [draw(random, schema["items"], used, path) for _ in range(random.randint(1, 2))]
    if schema["type"] == "boolean":
        return random.random() < 0.5
    if key in TEXTS and "minimum" not in schema:
        return random.choice(TEXTS[key])
    if schema["type"] == "string":
        assert r"\d" in schema.get("pattern", ""), f"add values for {key!r} to TEXTS"
        return random.choice(["15s", "99h"])
    return random.choice(NUMBERS.get(key, [0, 3, 99999, 99999, 99999]))


def draw_a_config(random, schema, platform, team, used):
    """Write a team's config that loads, and return it with its one policy."""
    while True:
        keys = set()
        policy = draw(random, schema, keys)
        team.write_text(yaml.safe_dump({"policies": [policy]}))
        with suppress(ConfigError):
            config = load(platform, team=team).config
            used |= keys
            return config, policy


class Run:
    """A model that asks for anything, an agent that never gives up, and an operator who says yes to everything."""

    def __init__(self, random, proxy, provider, partner, clock, is_down):
        self.random, self.proxy, self.provider, self.partner, self.clock = random, proxy, provider, partner, clock
        self.is_down = is_down
        self.seen = Counter()
        self.ran = []
        self.models, self.caps, self.named = set(), [], set()
        self.opened_at = None
        provider.script = self.reply

    def reply(self, asked):
        self.models.add(asked.body["model"])
        self.caps.append(asked.body.get("max_completion_tokens", 10**6))
        self.opened_at = self.opened_at or self.clock()
        self.seen["duration"] = self.clock() - self.opened_at
        if "user" not in asked.body:
            return Turn(json.dumps({"pass": self.random.random() < 0.3, "reasons": ["No."]}))
        self.seen["steps"] += 1
        if self.is_down:
            return web.json_response({"error": {"message": "down"}}, status=500)
        calls = [call("bash", command="git push --force"), call("bash", command="ls"), call("send_email")]
        if self.random.random() < 0.3:
            return Turn("Done.", output=400)
        picked = self.random.sample(calls, self.random.randint(1, 2))
        if calls[0] in picked and len(picked) == 1:
            self.seen["asked only for the ban"] += 1
        return asks(*picked, output=90)

    async def play(self):
        messages = [{"role": "user", "content": "Go."}]
        for number in range(REQUESTS):
            self.clock.advance(5)
            if number % 3 == 2:
                self.note(await self.post("/partner/v1/quote"))
            model = "dear-model" if number == 4 else "test-model"
            reply = await self.post(PATHS["chat"], json={"model": model, "messages": messages, "user": "u"})
            self.note(reply)
            turn = json.loads(reply.data)["choices"][0]["message"] if reply.ok else {}
            messages += [turn] if turn else []
            for each in turn.get("tool_calls") or ():
                self.ran.append((each["function"]["name"], each["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": each["id"], "content": f"Result {number}"})
            if not turn.get("tool_calls"):
                messages.append({"role": "user", "content": f"Go on, {number}."})
            if "X-Runbrake-Outcome" in reply.headers and self.random.random() < 0.5:
                await self.resume()

    async def post(self, path, **options):
        """Send a request, and approve or top up whatever it waits for."""
        request = asyncio.create_task(self.proxy.post(path, **options))
        while not (await asyncio.wait([request], timeout=0.05))[0]:
            for each in (await self.operate("GET", "")).get("pending", ()):
                if each["kind"] == "call":
                    await self.operate("POST", "/approve", {"pending": each["id"]})
                else:
                    await self.operate("POST", "/grant", {each["limit"]: PLENTY[each["limit"]]})
        return request.result()

    async def resume(self):
        await self.operate("POST", "/resume")
        # Every limit that the policy has is raised, and the others are refused.
        for limit, amount in PLENTY.items():
            await self.operate("POST", "/grant", {limit: amount})

    async def operate(self, method, action, body=None):
        url = f"{self.proxy.admin_url}/api/trajectories/run-1{action}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with self.proxy.http.request(method, url, json=body, headers=headers) as reply:
            assert reply.status < 500
            return await reply.json()

    def note(self, reply):
        if b"guardrail 'platform'" in reply.data:
            self.named.add(reply.headers.get("X-Runbrake-Outcome"))

    def too_much(self, limits, spare):
        """Name what got through. `spare` is how many calls that finish may pass a spent count."""
        provider, quotes = self.provider, len(self.partner.requests)
        used = {
            "steps": 0 if self.is_down else self.seen["steps"],
            "cost": provider.bill + quotes * Decimal("0.01"),
            "tokens": provider.input + provider.output,
            "duration": self.seen["duration"],
            "tool_calls": len(self.ran) + quotes - spare,
            # The refusal that is one too many is the stop.
            "refusals": self.seen["asked only for the ban"] - 1,
            "retries": self.seen["steps"] - 1 if self.is_down else 0,
            "output_tokens": max(self.caps, default=0),
        }
        found = [key for key, limit in limits.items() if used[key] > Decimal(str(limit).rstrip("s"))]
        broken = {
            "models": "dear-model" in self.models,
            "no-force": any("--force" in arguments for _, arguments in self.ran),
            "mail": sum(name == "send_email" for name, _ in self.ran) > 1 + spare,
            "paid": quotes > 2 + spare,
        }
        return found + [name for name, is_broken in broken.items() if is_broken]


@pytest.mark.slow
async def test_no_team_config_lets_through_what_a_guardrail_forbids(start, provider, partner, clock):
    assert set(LIMITS) == set(GuardrailLimits.model_fields) - {"warn_at"}
    schema = listed(json_schema()["properties"]["policies"])
    prices = PRICES | {"dear-model": PRICES["test-model"]}
    team = start.folder / "team.yaml"
    used, stops = set(), set()

    for seed in range(CASES):
        random = Random(seed)
        # Each limit is at times the only one, so that no other hides a hole in it.
        key = list(LIMITS)[seed % len(LIMITS)]
        limits = {key: LIMITS[key]}
        guardrail = {"name": "platform", "limits": limits, "models": ["test-*"], "rules": RULES}
        platform = start.write("", policies=[BASE], guardrails=[guardrail], prices=prices)
        config, policy = draw_a_config(random, schema, platform, team, used)
        provider.input = provider.output = 0
        partner.requests.clear()
        async with AsyncExitStack() as stack:
            settings = Settings("memory://", labels={"team": "a"}, admin_token=TOKEN)
            sidecar = await stack.enter_async_context(running(config, settings))
            proxy = Proxy(sidecar.url, sidecar.admin_url, start.http, stack)
            run = Run(random, proxy, provider, partner, clock, is_down=key == "retries")
            await run.play()

        finishes = "finish" in json.dumps(policy)
        assert run.too_much(limits, MAX_FINISHES * finishes) == [], (seed, policy)
        stops |= run.named

    assert set(keys_in(schema)) - used == set()
    assert stops >= {"step_limit", "cost_limit", "token_limit", "time_limit", "refusal_limit", "retry_limit"}
