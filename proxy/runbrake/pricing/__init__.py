"""What a model call costs.

`rates` is the arithmetic, `price_list` the built-in prices, `tariffs` the choice, and `doubts` what `check` says of
them. It may import `core` and `config`.
"""
