"""The wire formats: they turn bytes into the core's neutral types, and back.

A format knows no policy, state or event. The rest of runbrake is written once, against three interfaces:

- `base.Format` reads and edits one API's requests, messages and whole replies.
- `splicer.Splicer` does the same for a stream, and joins the streams of several model calls into one.
- `routes.classify` says what kind of call a path is, and in which format.

Each model API has a folder: `chat`, `anthropic`, `responses`, `gemini` and `bedrock`. In each, `format.py` has the
`Format` and its routes, `replies.py` reads a reply, and `stream.py` has the `Splicer`. To add a format, add such a
folder and list it in `routes.FORMATS`. `mcp` is no `Format`, because it carries tool calls and not model calls.

The other modules are what the formats share. `body` checks a request, `documents` reads JSON of any shape, `strict`
reads a reply on whose calls a limit depends, and `framing` handles compression, server-sent events and AWS's
event stream.

Bytes that nothing has edited are passed on as they came, never parsed and written again.
"""
