"""The trajectory log and the books.

A `Store` (SQLite or Redis) keeps opaque records and counters, and holds no policy logic. The `Journal` runs the core's
decisions against a cached `Fold` of each log. `Books` takes holds from the shared budgets and posts spend, `Notes`
writes the expiring index, and the `Catalog` lists and sums trajectories. `Health` bounds each wait, and `Upkeep` does
what no request asks for. It may import `core` and `config`.
"""
