"""Logs in to an upstream with the sidecar's own cloud identity.

Only `aws`, `google` and `azure` import a cloud's library, and only a fetch's thread imports them.
"""
