"""The logs that other programs write, read as recordings.

Each of `claude_code`, `codex`, `atif`, `litellm` and `otel` turns one format into the model calls of `calls`, with
`messages` and `fields` for what the formats share. A run may be spread over lines and files, so calls wait in a `spool`
until all are read. Where a log has whole requests and no runs, `linking` finds which call continues which.
"""
