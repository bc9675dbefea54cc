"""Reaches the upstreams."""
