"""Keeps each trajectory's log, the shared budgets and the ledger.

- A `Store` (SQLite or Redis) keeps opaque records and counters, and knows nothing of policies.
- The `Journal` runs the core's decisions against a cached `Fold` of each log. Start reading there.
- `Transfers` moves what may be large, a page at a time: long logs, `snapshots` and `hidden_turns`.
- `Accounting` takes holds from the shared budgets and posts spend, and `Index` writes the expiring notes.
- `Summaries` writes one row for each trajectory, and the `Catalog` lists and sums those rows.
- `Health` bounds each wait for the store, and `Upkeep` does the work that no request asks for.
"""
