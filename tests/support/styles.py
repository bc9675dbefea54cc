"""Subsets of the client styles, for a test that makes no sense in the others."""

import pytest

from tests.support.agent import ALL_STYLES

WITH_HISTORY = [style for style in ALL_STYLES if "chained" not in style]
"""The agent sends its whole history, and so can reshape it."""
ONE_OF_EACH = ["chat", "anthropic-stream", "responses-stream", "responses-chained", "gemini", "bedrock-stream"]


def slow_but_for(quick):
    """Every style, of which `make test` runs the given ones, and `make test-slow` the rest."""
    return [style if style in quick else pytest.param(style, marks=pytest.mark.slow) for style in ALL_STYLES]


def mostly_slow(*quick):
    """Every style, for a test that is too costly for one of each."""
    return pytest.mark.parametrize("style", slow_but_for(quick))
