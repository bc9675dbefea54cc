"""The tenant's freezes, as this process last read them."""

from collections.abc import Sequence

from runbrake.core.freezes import Freeze


class Freezes:
    def __init__(self) -> None:
        self.known: Sequence[Freeze] = ()

    async def refresh(self) -> None:
        """Read the freezes, unless that was done within the last second."""
