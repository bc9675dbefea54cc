"""The API's routes that make, list and end freezes."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

from aiohttp import web
from pydantic import AfterValidator, Field, StrictStr

from runbrake import log
from runbrake.admin import bodies
from runbrake.config.live import Live
from runbrake.config.values import Duration
from runbrake.core.freezes import Freeze
from runbrake.store.catalog import Catalog
from runbrake.store.freeze_sweep import FreezeSweep
from runbrake.store.journal import Journal

MAX_LABELS = 20
MAX_LABEL_LENGTH = 320


def _some_labels(labels: dict[str, str]) -> dict[str, str]:
    if not 0 < len(labels) <= MAX_LABELS:
        raise ValueError(f'name 1 to {MAX_LABELS} labels, such as {{"team": "research"}}')
    for text in (*labels, *labels.values()):
        if not 0 < len(text) <= MAX_LABEL_LENGTH or not text.isprintable():
            raise ValueError(f"each name and each value has 1 to {MAX_LABEL_LENGTH} characters on one line")
    return labels


class NewFreeze(bodies.Signed):
    labels: Annotated[dict[str, StrictStr], AfterValidator(_some_labels)]
    seconds: Duration = Field(alias="for")


def _shown(freeze: Freeze, now: float) -> dict[str, object]:
    shown: dict[str, object] = {
        "id": freeze.id,
        "labels": freeze.labels,
        "since": log.timestamp(freeze.since),
        "until": log.timestamp(freeze.until),
        "note": freeze.note,
        "actor": freeze.actor,
    }
    if not freeze.is_in_force(now):
        shown |= {"ended": log.timestamp(freeze.ends), "ended_by": freeze.lifted_by, "ended_note": freeze.lifted_note}
    return shown


class FreezeRoutes:
    def __init__(self, live: Live, journal: Journal, catalog: Catalog) -> None:
        self._live = live
        self._journal = journal
        self._sweep = FreezeSweep(journal, catalog)

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/api/freezes", self._list)
        app.router.add_post("/api/freezes", self._make)
        app.router.add_delete("/api/freezes/{id:[^/]+}", self._end)
        app.cleanup_ctx.append(self._sweeping)

    async def _sweeping(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._sweep.serve())
        yield
        task.cancel()
        await asyncio.wait([task])

    async def _list(self, _: web.Request) -> web.Response:
        async with self._journal.health.watch():
            in_force, ended = await self._journal.freezes.listing()
        now = self._journal.clock()
        return web.json_response(
            {"freezes": [_shown(each, now) for each in in_force], "ended": [_shown(each, now) for each in ended]}
        )

    async def _make(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, NewFreeze, "freeze", self._live.config.currency)
        now = self._journal.clock()
        key = bodies.idempotency_key(request)
        new = Freeze(secrets.token_hex(6), body.labels, now, now + body.seconds, body.note, body.actor, key)
        async with self._journal.health.watch():
            freeze = await self._journal.freezes.make(new)

        answer = _shown(freeze, now)
        if freeze.id == new.id:
            fields = {name: answer[name] for name in ("labels", "until", "note", "actor")}
            log.info("freeze_made", freeze=freeze.id, **fields)
        else:
            answer |= {"repeated": True, "notice": "this freeze was made before, and counts once"}
        await self._sweep.ask()
        return web.json_response(answer)

    async def _end(self, request: web.Request) -> web.Response:
        body = await bodies.read(request, bodies.Signed, "unfreeze", self._live.config.currency)
        async with self._journal.health.watch():
            freeze = await self._journal.freezes.lift(request.match_info["id"], body.note, body.actor)
        log.info("freeze_ended", freeze=freeze.id, labels=freeze.labels, note=body.note, actor=body.actor)
        await self._sweep.ask()
        return web.json_response(_shown(freeze, self._journal.clock()))
