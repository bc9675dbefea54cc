"""The evidence for `loops.no_progress`, in three layers.

`sketches` reduces a call and its result to a few hashes and flags. `window` keeps an agent's latest calls, and says of
each whether its result was new. `progress` reads that window, and decides whether the next call would carry on a stall.
"""
