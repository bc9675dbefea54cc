"""Bytes to and from the core's neutral types, with no I/O.

`base` says what a model format must do, and `chat` and `anthropic` do it, each with a module for its stream. `history`
edits a conversation in any format. `mcp` is the tool format. It may import `core`.
"""
