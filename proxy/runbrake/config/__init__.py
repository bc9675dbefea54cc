"""YAML to frozen models, with every mistake reported at its line.

`tree` reads YAML, `values` reads scalars, `policy` and `schema` are the models, and `load` joins them.
`lint` finds what is valid but unwise, `describe` writes the reference, and `live` holds the config in force.
It imports nothing of runbrake but `money`.
"""
