"""The admin listener, the metrics and the log of endings. It may import `store`, `core` and `config`."""
