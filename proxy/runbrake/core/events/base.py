"""What all events share."""

from typing import ClassVar

from msgspec import Struct


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """The base of every event. A field that is added later needs a default, and older releases ignore it."""

    skippable: ClassVar[bool] = False
    """Set this in a new event if a release that does not know it may serve the run as if it had not happened."""
    min_format: ClassVar[int] = 1
    """Set this to the next format in any other new event. Older releases then refuse the runs that have one."""


class Record(Struct, frozen=True):
    """The events of one decision. They are stored together or not at all."""

    format: int
    """The lowest format that a release must read to understand these events."""
    at: float
    events: list[Event]
    revision: str = ""
    """The revision of the config that the decision followed."""
