"""Agent delegation on Pydantic AI: a tool of one agent runs another, here on another provider."""

from pydantic_ai import Agent
from toolbox import LEAD, RESEARCHER, TASK, TOOLS

lead = Agent("openai:gpt-5.5", instructions=LEAD)
colleague = Agent("anthropic:claude-sonnet-4-6", instructions=RESEARCHER, tools=TOOLS)


@lead.tool_plain
async def researcher(question: str) -> str:
    """Researches one question."""
    return (await colleague.run(f"Please look into this: {question}")).output


print(f"answer: {lead.run_sync(TASK).output}")
