"""The evidence for `loops.no_progress`: sketches of calls and results, the window of them, and its reading."""
