"""LangChain's middleware, and the teams that are built on LangGraph. Its argument names the pattern."""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware
from langchain.chat_models import init_chat_model
from toolbox import LEAD, RESEARCHER, TASK, TOOLS, WRITER

model = init_chat_model("openai:gpt-5.5", max_retries=0)


def fallback():
    middleware = ModelFallbackMiddleware("anthropic:claude-sonnet-4-6")
    return create_agent(model, TOOLS, system_prompt=RESEARCHER, middleware=[middleware])


def summaries():
    middleware = SummarizationMiddleware(model, trigger=("messages", 6), keep=("messages", 2))
    return create_agent(model, TOOLS, system_prompt=RESEARCHER, middleware=[middleware])


def supervisor():
    from langgraph_supervisor import create_supervisor

    researcher = create_agent(model, TOOLS, system_prompt=RESEARCHER, name="researcher")
    writer = create_agent(model, TOOLS, system_prompt=WRITER, name="writer")
    return create_supervisor([researcher, writer], model=model, prompt=LEAD).compile()


def deep_agent():
    from deepagents import create_deep_agent

    researcher = {"name": "researcher", "description": "Researches.", "system_prompt": RESEARCHER, "tools": TOOLS}
    return create_deep_agent("anthropic:claude-sonnet-4-6", system_prompt=LEAD, subagents=[researcher])


build = {each.__name__: each for each in (fallback, summaries, supervisor, deep_agent)}[sys.argv[1]]
state = build().invoke({"messages": [{"role": "user", "content": TASK}]})
print(f"answer: {state['messages'][-1].text}")
