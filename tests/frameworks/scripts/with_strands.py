"""Strands with its default provider, which is Bedrock's ConverseStream."""

from strands import Agent, tool
from toolbox import TASK, TOOLS

agent = Agent(model="test-model", tools=[tool(each) for each in TOOLS], callback_handler=None)
print(f"answer: {str(agent(TASK)).strip()}")
