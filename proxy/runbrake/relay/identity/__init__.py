"""Finds out which trajectory, and which of its agents, a request belongs to."""
