"""Bytes to and from the core's neutral types, with no I/O.

`base` and `splicer` say what a model format must do with a request's `body` and its `reply`. `chat`, `responses`,
`anthropic` and `gemini` do it, each with a module for its stream. `dialogue` makes the decisions about one request in
any of them, with `conversation` to read it, `history` to edit it, `prompt` to size it and `lineage` to place it.
`critic` and `exhibits` are what a critic reads, and `mcp` is the tool format. It may import `core` and `config`.
"""
