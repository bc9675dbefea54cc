"""Money is an integer: billionths of the config's currency."""

from decimal import Decimal

UNIT = 10**9


def text(amount: int) -> str:
    """Write an amount exactly, without trailing zeros: `0.054399`, `0`, `200`."""
    return f"{(Decimal(amount) / UNIT).normalize():f}"
