"""The members of a team: agents on the official SDKs that differ in their instructions and their tools."""

import random

_WORDS = """acme annual audit board budget capital change client cost credit demand europe export factory figure growth
harbour income index market margin notice order output partner period plant price profit quarter region report revenue
sales season share supply survey target trade trend value volume wage winter yield zone"""


def prose(seed, length):
    """Return text of exactly this length, which shares no long stretch with that of another seed."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=length))[: length - 1] + "."


TASK = prose("task", 170)
ANSWER = prose("answer", 450)
ANOTHER_KEY = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID"), "another-fake-key")
CALL_ID = "call_9fK2xQ7LmZ4pW8rT1vB6nD3s"


def member(proxy, style, name, prompt="Find the answer.", trajectory=None, tools=None, environment=None, **options):
    """An agent with instructions and a tool of its own, unless `tools` names others. With no `name` it has neither."""
    agent = proxy.agent(style, trajectory, environment, prompt=prompt, **options)
    instructions = f"You are the {name}." if name else None
    names = tools if tools is not None else [f"{name}_tool"] * bool(name)
    schema = {"type": "object"}
    if agent.format == "chat":
        agent.messages[:0] = [{"role": "system", "content": instructions}] * bool(name)
        agent.options["tools"] = [
            {"type": "function", "function": {"name": each, "parameters": schema}} for each in names
        ]
    elif agent.format == "anthropic":
        agent.options |= {
            "system": instructions or "",
            "tools": [{"name": each, "input_schema": schema} for each in names],
        }
    elif agent.format == "responses":
        functions = [{"type": "function", "name": each, "parameters": schema, "strict": False} for each in names]
        agent.options |= {"instructions": instructions, "tools": functions}
    elif agent.format == "bedrock":
        specs = [{"toolSpec": {"name": each, "inputSchema": {"json": schema}}} for each in names]
        agent.options["system"] = [{"text": instructions}] * bool(name)
        agent.options["toolConfig"] = {"tools": specs} if specs else None
    else:
        functions = [{"function_declarations": [{"name": each, "parameters_json_schema": schema}]} for each in names]
        agent.options |= {"system_instruction": instructions, "tools": functions}
    return agent


def trajectories_of(*agents):
    return {response.headers["X-Trajectory-Id"] for agent in agents for response in agent.responses}


async def stepped(agent):
    """Take one step, and return the trajectory that it was in."""
    await agent.step()
    return agent.responses[-1].headers["X-Trajectory-Id"]


async def lost(*proxies):
    return sum([await proxy.metric("runbrake_unidentified_requests_total", result="lost") for proxy in proxies])


def conversations(run):
    return [(each["role"], each["joined_by"], each["steps"]) for each in run["conversations"]]
