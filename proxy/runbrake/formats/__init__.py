"""The wire formats: bytes to the core's neutral types, and back."""
