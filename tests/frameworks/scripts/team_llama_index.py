"""LlamaIndex's AgentWorkflow, whose agents hand the work to each other."""

import asyncio

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.llms.openai import OpenAI
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER


async def main():
    model = OpenAI("gpt-5")
    agents = [
        FunctionAgent(name=name, description=f"The {name}.", system_prompt=instructions, llm=model, tools=TOOLS)
        for name, instructions in (("lead", LEAD), ("researcher", RESEARCHER), ("writer", WRITER))
    ]
    print(f"answer: {await AgentWorkflow(agents, root_agent='lead').run(TASK)}")


asyncio.run(main())
