"""The decisions. No I/O, no clock and no wire format.

A trajectory is a log of `events`, and its `state` is their fold. A rule reads a `Draft` (the state and the time), adds
events to it, and returns a value; it may be run again on a newer state. It imports only the policy models and `money`.
"""
