"""Works out what a model call costs.

`tariffs` chooses a model's price, `price_list` has the built-in prices, `rates` does the arithmetic, and `lint` has the
warnings that need prices. This package may import `core` and `config`.
"""
