"""The evidence for `loops.no_progress`.

`sketches` reduces a call and its result to a few hashes and flags. For that, `noise` takes out the ids and times,
`declared` reads how the call ended from the result's structure, `phrases` from its words, and `waits` says whether the
tool waited. `window` keeps an agent's latest calls, and `novelty` says of each whether its result was new. `progress`
reads that window, and decides whether the next call would carry on a stall.

`degenerate` looks for a loop within one reply.
"""
