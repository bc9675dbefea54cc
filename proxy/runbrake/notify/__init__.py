"""Tells hooks of pauses, stops and budgets, off the requests' path.

`notifier` picks what to tell whom, a `channel` queues and retries for one hook, and a `receiver` makes one attempt.
`messages` and `slack` build what is sent. `turns` and `outbox` are what replicas share through the store.
"""
