"""`runbrake demo` puts the real proxy and a real agent loop in front of a scripted model.

`show` tells the story of one agent, with `agent` and `model`. For `--serve`, `fleet` keeps several sidecars busy with
the `jobs`, whose requests and replies `traffic` makes.
"""
