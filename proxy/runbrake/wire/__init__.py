"""Bytes to and from the core's neutral types, with no I/O.

`base` says what a model format must do; `chat`, `responses`, `anthropic` and `gemini` do it, each with a module for its
stream. `conversation`, `history`, `lineage` and `prompt` work on any of them. `mcp` is the tool format. It may import
`core`.
"""
