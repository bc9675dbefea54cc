"""Works out where a run's money went, from its trace. The command, the API and the dashboard all show this.

`run.py` follows one run, with a `Context`, a `Cache` and `Stalls` for each conversation. `report.py` adds runs up, and
`advice.py` words the lines. Amounts are floats of billionths until the report rounds them.
"""
