"""Shows operators what runbrake has decided, and lets them act on a trajectory.

`app.py` has the admin listener's routes. `reporter.py` turns each stored decision into metrics, spans and log lines.
"""
