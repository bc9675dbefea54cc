"""LangChain's agent, which is a LangGraph graph. Its arguments are the model, and invoke or stream."""

import sys

from langchain.agents import create_agent
from toolbox import TASK, TOOLS

model, mode = sys.argv[1:]
agent = create_agent(model, tools=TOOLS, system_prompt="Be brief.")
task = {"messages": [{"role": "user", "content": TASK}]}
if mode == "stream":
    state = [data for kind, data in agent.stream(task, stream_mode=["messages", "values"]) if kind == "values"][-1]
else:
    state = agent.invoke(task)
print(f"answer: {state['messages'][-1].text}")
