"""The decisions. This package does no I/O, reads no clock and knows no wire format.

A trajectory is a log of `events`, and its `state` is their fold. A decision reads a `transaction` (the state and the
time), adds events to it, and returns a typed result. It may be run again on a newer state, so it does nothing else.

`steps` admits a model call, `replies` and `calls` judge what the model sent back, and `endpoint` judges a call at a
tool endpoint. They all ask the `rules`. `accounting` holds and charges money, and `views` only read.
"""
