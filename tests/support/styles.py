"""Subsets of the client styles, for a test that makes no sense in the others."""

from tests.support.agent import ALL_STYLES

WITH_HISTORY = [style for style in ALL_STYLES if "chained" not in style]
"""The agent sends its whole history, and so can reshape it."""
STREAMED = [style for style in ALL_STYLES if style.endswith("stream")]
ONE_OF_EACH = ["chat", "anthropic-stream", "responses-stream", "responses-chained", "gemini"]
