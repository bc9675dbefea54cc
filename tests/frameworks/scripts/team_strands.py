"""Teams on Strands Agents. Its argument is swarm or graph."""

import sys

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent import GraphBuilder, Swarm
from toolbox import RESEARCHER, TASK, TOOLS, WRITER

settings = {"model": OpenAIModel(model_id="gpt-5.5"), "tools": list(map(tool, TOOLS)), "callback_handler": None}
researcher = Agent(name="researcher", system_prompt=RESEARCHER, **settings)
writer = Agent(name="writer", system_prompt=WRITER, **settings)
if sys.argv[1] == "swarm":
    team = Swarm([researcher, writer])
else:
    builder = GraphBuilder()
    builder.add_edge(builder.add_node(researcher, "researcher"), builder.add_node(writer, "writer"))
    team = builder.build()
print(f"answer: {team(TASK).results['writer'].result}")
