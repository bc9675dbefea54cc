"""The traffic listener: identify, admit, forward, gate, settle.

`app` routes a request, `visit` is what is known of it, and `services` is what all requests share. `model`, `mcp_tool`,
`http_tool` and `passthrough` each carry one kind of traffic between `upstream` and `outlet`. A model call is accounted
for by a `meter`, and a tool call by a `ticket`. It may import `wire`, `store`, `pricing`, `core` and `config`.
"""
