"""Plays recorded calls to real providers through the sidecar, to a loopback server that answers as recorded.

    python -m tests.drive_providers [--mode MODE]... [--only TEXT] [--all] FILE...

Each line of a file, gzipped or not, is a conversation, `{"id", "format", "calls"}`. A call has `method`, `host`,
`path`, `request`, `status`, `content_type`, `reply` or `reply_base64`, and `expect`, which has `tokens`, `tool_calls`
and `reported_cost`. No request names its trajectory.

- `open` has no limit. `strict` has a tool budget and a cost limit that are never reached, so replies are read strictly.
  Both compare the bytes, the tokens, the calls, the cost and the trajectory with the recording.
- `refuse` bans every tool. The re-ask, and the history that is restored for the request after it, are compared with the
  next request of the recording, which the provider accepted.
"""
