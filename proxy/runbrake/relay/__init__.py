"""The traffic listener: identify, admit, forward, gate, settle.

`app` routes a request, `visit` is what is known of it, and `model`, `mcp_tool`, `http_tool` and `passthrough` each
carry one kind of traffic between `upstream` and `outlet`. It may import `wire`, `store`, `pricing` and `core`.
"""
