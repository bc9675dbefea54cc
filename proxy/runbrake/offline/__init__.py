"""Policy without traffic: the engine that serves live requests, driven from trajectories that are on file.

`driver` plays one step through the engine, as a `recorded_request`, and `player` plays a whole run.

- For `replay`, `sources` finds recordings in the documents that `files` reads. `recordings` turns a run or an export
  into steps, and `logs` does that for what other programs write.
- For `test`, `suites` finds and reads files of `scenarios`, and `scenario_runner` plays one.
- For `suggest`, `measures` sizes up each run, `caps` chooses limits, and `proposal` writes the config.
"""
