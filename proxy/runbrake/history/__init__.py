"""The conversation in a request: reading it, editing it for the model, and telling which run it continues."""
