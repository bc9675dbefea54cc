"""The sequence of one request, as state machines that do no I/O and are given their clock.

An exchange takes what happened (`inputs`) and returns what to do (`commands`). `model.ModelExchange` carries a request
to a model, and `tool.ToolExchange` one call at a tool endpoint. The relay drives them with sockets and the store,
`replay` and `test` drive them from files, and the tests drive them from transcripts.

A model exchange makes its decisions with `admission`, `settlement` and `judgement`. It learns what is in its request
from `request` or `agent_request`, and `responses` turns the model's replies into the one response for the agent.
"""
