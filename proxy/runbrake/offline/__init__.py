"""Policy without traffic: the live decision code, run over trajectories that are on file.

`player` puts steps before the core. For `replay`, `files` reads JSON Lines and `recordings` turns a line into steps.
For `test`, `suites` finds and reads files of `scenarios`, and `rehearsal` plays one. For `suggest`, `measures` sizes up
each run, `caps` chooses limits, and `proposal` writes the config. It may import `wire`, `pricing`, `core` and `config`.
"""
