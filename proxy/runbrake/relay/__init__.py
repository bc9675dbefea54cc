"""The traffic listener. It does the I/O that the engine asks for, and decides nothing itself.

`app` routes a request, `context` holds what is known of it, and `services` what all requests share. `provider`,
`mcp_tool`, `http_tool` and `passthrough` each carry one kind of traffic, between `upstream` and the `response_writer`.
`driver` runs an exchange of the engine, and `model_driver` and `tool_driver` add what is particular to each kind.
"""
