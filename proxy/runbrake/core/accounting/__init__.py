"""Money and tokens: what may be spent, and what has been.

A call's cost is known only once it is over, and several calls may be in flight at once. So before a call leaves, the
most that it could use is set aside: that is its **hold**. When it ends it is **settled**, and its real cost replaces
the hold. A limit therefore has an amount that is used, and an amount that is held.

    budgets    which shared budgets a request spends from, and the keys of their counters
    periods    when a period or a sliding window starts and ends
    ceilings   which limits apply, how they stand, and the stops that they bring
    fitting    whether a model call fits under them, and how much it holds
    ledger     what each event adds to the shared budgets and to the daily ledger

Money is always an integer, in the units of `runbrake.money`.
"""
