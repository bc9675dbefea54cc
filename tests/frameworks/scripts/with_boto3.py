"""An agent's loop on boto3's Converse."""

import boto3
from toolbox import TASK, TOOLS

tools = {tool.__name__: tool for tool in TOOLS}
offer = {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object"}}}} for name in tools]}
client = boto3.client("bedrock-runtime")
# An ARN has colons and a slash, which the path escapes and the signature escapes again.
model = "arn:aws:bedrock:eu-west-2:123456789012:application-inference-profile/a1"
messages = [{"role": "user", "content": [{"text": TASK}]}]
while True:
    message = client.converse(modelId=model, messages=messages, toolConfig=offer)["output"]["message"]
    calls = [block["toolUse"] for block in message["content"] if "toolUse" in block]
    if not calls:
        break
    results = [
        {"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": tools[call["name"]](**call["input"])}]}}
        for call in calls
    ]
    messages += [message, {"role": "user", "content": results}]
print(f"answer: {message['content'][-1]['text']}")
