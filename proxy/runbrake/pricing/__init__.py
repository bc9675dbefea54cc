"""Works out what a model call costs.

`tariffs` chooses a model's price, `rates` does the arithmetic, and `lint` has the warnings that need prices. `lists`
keeps the loaded price lists, `price_list` reads a price from one, `names` says where to look for it, and `price_file`
reads an operator's own list. This package may import `core` and `config`.
"""
