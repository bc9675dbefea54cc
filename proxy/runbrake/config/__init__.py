"""Turns YAML into frozen models, and reports every mistake at its line.

Start at `load`, which runs the steps in order: `tree` reads the YAML, `keys` checks the keys, `extends` merges
policies, the models in `schema` and `policy` validate the result with the scalars of `values`, and `bans` keeps
inherited bans in force. `lint` then finds what is valid but unwise.

`describe` writes the reference, and `live` holds the config in force. The docstrings of the models and of their fields
are the text of that reference, so users read them. This package imports nothing of runbrake but `money`.
"""
