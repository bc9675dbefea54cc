"""The trajectory log.

A `Store` keeps opaque records, and appends one only if the log is as the caller last saw it. The `Journal` keeps the
folds, and runs the core's decisions against them. It may import `core` and `config`.
"""
