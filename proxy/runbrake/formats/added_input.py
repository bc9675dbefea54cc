"""Guesses how many input tokens a provider adds to those that a request shows.

These are allowances, which cover most calls and bound none: a search can bring in any amount.
"""

import re

from runbrake.formats.body import Body

TEMPLATE_TOKENS = 100
"""A server's chat template may have a system prompt of its own."""
TOOL_PROMPT_TOKENS = 600
"""The size of the system prompt that teaches a model to call tools."""
BUILT_IN_TOOL_TOKENS = 25_000
"""For the instructions of the provider's own tools, their results, and reading the request again after each."""
FILE_TOKENS = 25_000
"""A file may be a link, or be compressed, so its size in the request says little."""

_TYPES = (
    "web_search|web_fetch|file_search|x_search|tool_search|code_execution|code_interpreter|image_generation|mcp|"
    "advisor|memory_|computer|bash_|text_editor_|browser|openrouter:"
)
_KEYS = "google_?search|google_?maps|url_?context|code_?execution|file_?search|enterprise_?web|retrieval|systemTool"
_BUILT_IN_TOOL = re.compile(rf'"(?:type"\s*:\s*"(?:{_TYPES})|(?i:{_KEYS})\w*"\s*:)'.encode())
_FIELDS_OF_BUILT_IN_TOOLS = ("mcp_servers", "web_search_options", "plugins", "search_parameters")
_FIELDS_OF_TOOLS = ("tools", "toolConfig")


def for_prompts(body: Body) -> int:
    """Return what is added to each request alike, so that an earlier request's count includes it."""
    if any(key in body.fields for key in _FIELDS_OF_TOOLS):
        return TEMPLATE_TOKENS + TOOL_PROMPT_TOKENS
    return TEMPLATE_TOKENS


def for_built_in_tools(body: Body) -> int:
    """Search the bytes, which spares parsing the tools. A false match only makes a hold larger."""
    in_a_field = any(body.get(key) not in (None, []) for key in _FIELDS_OF_BUILT_IN_TOOLS)
    in_the_tools = any(_BUILT_IN_TOOL.search(body.fields.get(key, b"")) for key in _FIELDS_OF_TOOLS)
    if in_a_field or in_the_tools:
        return BUILT_IN_TOOL_TOKENS
    return 0
