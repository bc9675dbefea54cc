"""The rules of a policy."""
