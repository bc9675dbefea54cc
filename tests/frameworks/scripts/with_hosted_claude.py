"""An agent's loop on Anthropic's client for a cloud. Its arguments are bedrock or vertex, and create or stream."""

import sys

from anthropic import AnthropicBedrock, AnthropicVertex
from toolbox import TASK, TOOLS

cloud, mode = sys.argv[1:]
if cloud == "bedrock":
    client = AnthropicBedrock()
else:
    client = AnthropicVertex(region="global", project_id="fake-project", access_token="stand-in")
tools = {tool.__name__: tool for tool in TOOLS}
offer = [{"name": name, "input_schema": {"type": "object"}} for name in tools]
messages = [{"role": "user", "content": TASK}]


def ask():
    request = {"model": "test-model", "max_tokens": 1000, "tools": offer, "messages": messages}
    if mode == "create":
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


while True:
    reply = ask()
    calls = [block for block in reply.content if block.type == "tool_use"]
    if not calls:
        break
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": tools[call.name](**call.input)} for call in calls
    ]
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print(f"answer: {reply.content[-1].text}")
