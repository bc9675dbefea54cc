"""Remembers which of runbrake's additions each upstream takes, so that few requests have to be sent twice."""

import time

from runbrake import log
from runbrake.bounded import BoundedMap
from runbrake.core.types import MAX_NAME, clean
from runbrake.engine.additions import NO_LESSON, Addition, Lesson
from runbrake.engine.request import ModelRequest

MAX_LESSONS = 1024
SECONDS = 3600
"""After this time all that is known of a model is forgotten, since its server may have been upgraded."""
_INSTEAD = {
    Addition.USAGE: "the tokens of a stream that reports none are estimated",
    Addition.CAP_NAME: "the cap goes in the other field",
    Addition.NO_TOOLS: "a wrap-up is only told in words to call no tool",
    Addition.COUNT: "the input is estimated",
}


def _key(request: ModelRequest) -> tuple[object, ...]:
    """A gateway has another server behind each model, and each format."""
    destination = request.destination
    return destination.name, destination.upstream.url, request.wire, request.model[:MAX_NAME]


class Lessons:
    def __init__(self) -> None:
        self._known: BoundedMap[tuple[object, ...], tuple[Lesson, float]] = BoundedMap(MAX_LESSONS)

    def about(self, request: ModelRequest) -> Lesson:
        lesson, until = self._known.get(_key(request), (NO_LESSON, 0))
        return lesson if time.time() < until else NO_LESSON

    def learn(self, request: ModelRequest, lesson: Lesson) -> None:
        known = self.about(request)
        for addition in sorted(lesson.rejected - known.rejected):
            log.warning(
                "addition_rejected",
                upstream=request.destination.name,
                model=clean(request.model[:MAX_NAME]),
                addition=addition.value,
                effect=_INSTEAD[addition],
            )
        self._known.put(_key(request), (known.updated(lesson), time.time() + SECONDS))
