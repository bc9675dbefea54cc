"""The decisions. No I/O, no clock and no wire format.

A trajectory is a log of `events`, and its `state` is their fold. A rule reads a `Draft` (the state and the time), adds
events to it, and returns a value; it may be run again on a newer state. `steps` admits a model call, `replies` and
`calls` judge what comes back, and `endpoint` judges a call at a tool endpoint. `shadow` runs any of them on a copy.
`ledger`, `summary`, `report` and `trace` only read. It imports only the policy models and `money`.
"""
