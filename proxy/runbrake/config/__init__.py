"""YAML to frozen models, with every mistake reported at its line.

`tree` reads YAML, `values` reads scalars, `policy` and `schema` are the models, and `load` joins them.
It imports nothing of runbrake but `money`.
"""
