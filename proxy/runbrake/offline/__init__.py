"""Policy without traffic: the live decision code, run over trajectories that are on file.

`files` reads JSON Lines, `recordings` turns a line into steps, and `player` puts those before the core. It may import
`wire`, `pricing`, `core` and `config`.
"""
