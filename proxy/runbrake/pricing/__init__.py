"""What a model call costs: `rates` is the arithmetic, `price_list` the built-in prices, and `tariffs` the choice."""
