"""Guesses how many input tokens a provider adds to those that a request shows.

These are allowances, which cover most calls and bound none: a search can bring in any amount.
"""

import re

from runbrake.formats.body import Body
from runbrake.formats.documents import as_object, as_objects, as_text

TEMPLATE_TOKENS = 100
"""A server's chat template may have a system prompt of its own."""
TOOL_PROMPT_TOKENS = 600
"""The size of the system prompt that teaches a model to call tools."""
DEFINED_TOOL_TOKENS = 5000
"""For the instructions of tools that the provider defines and the client runs."""
HOSTED_TOOL_TOKENS = 25_000
"""For the instructions of tools that the provider runs, their results, and reading the request again after each."""
FILE_TOKENS = 25_000
"""A file may be a link, or be compressed, so its size in the request says little."""

_DEFINED = re.compile("memory|computer|bash|text_editor|browser_toolset")
_HOSTED = re.compile(
    "search|retrieval|fetch|maps|url_?context|code_?execution|code_interpreter|image_generation|"
    "mcp|advisor|openrouter:|systemTool",
    re.IGNORECASE,
)
_FIELDS_OF_HOSTED_TOOLS = ("mcp_servers", "web_search_options", "plugins", "search_parameters")


def for_prompts(body: Body) -> int:
    """Return what is added to each request alike, so that an earlier request's count includes it."""
    kinds = _kinds_of_tools(body)
    tokens = TEMPLATE_TOKENS
    if kinds:
        tokens += TOOL_PROMPT_TOKENS
    if any(map(_DEFINED.match, kinds)):
        tokens += DEFINED_TOOL_TOKENS
    return tokens


def for_hosted_tools(body: Body) -> int:
    """Return what may be added to any one request."""
    for key in body.fields.keys() & _FIELDS_OF_HOSTED_TOOLS:
        if body.get(key) not in (None, []):
            return HOSTED_TOOL_TOKENS
    if any(map(_HOSTED.search, _kinds_of_tools(body))):
        return HOSTED_TOOL_TOKENS
    return 0


def _kinds_of_tools(body: Body) -> set[str]:
    """A tool's kind is its `type`, or for Gemini and Bedrock its key."""
    tools = body.get("tools") or as_object(body.get("toolConfig")).get("tools")
    if isinstance(tools, dict):
        tools = [tools]
    kinds = set()
    for tool in as_objects(tools):
        if "type" in tool:
            kinds.add(as_text(tool["type"]))
        else:
            kinds.update(tool)
    return kinds
