"""Keeps in the log how far a model request had come when it began to wait for a person.

A client may time out, and a sidecar may die. The request then comes again, perhaps to another replica, and goes on
from there, so that no reply is paid for twice.
"""

import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from runbrake.core.events import HeldReply, RequestParked, RequestUnparked
from runbrake.core.state import State
from runbrake.core.transaction import MustAsk, Transaction
from runbrake.engine.request import ModelRequest
from runbrake.formats.documents import dumps, loads
from runbrake.history.edits import Round

MAX_STORED_BYTES = 2**20
"""The most that is stored of one reply, once it is deflated. A longer one waits in memory alone."""


class Recording(Struct, frozen=True):
    """The upstream's response, as it came. It has no chunks if it was not kept."""

    chunks: Sequence[bytes] = ()
    is_stream: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.chunks))

    def deflated(self) -> bytes:
        if not self.chunks:
            return b""
        data = zlib.compress(b"".join(self.chunks), level=1)
        return data if len(data) <= MAX_STORED_BYTES else b""


def park(
    transaction: Transaction,
    request: ModelRequest,
    withheld: Sequence[Round],
    pendings: tuple[str, ...],
    reply: HeldReply | None = None,
) -> None:
    """Record how far the request has come, unless that is on record."""
    form = request.form_in(transaction.state)
    if not form:
        return
    # A client that sends the request again has been told no id of these rounds.
    rounds = dumps([each._replace(id="") for each in withheld]).decode() if withheld else ""
    if not request.may_store(rounds):
        rounds = ""
        reply = reply and msgspec.structs.replace(reply, body=b"")
    key = reply.step.step if reply else form
    parked = RequestParked(key, request.identity, form, rounds, reply, pendings)
    if transaction.state.waits.parked.get(key) != parked:
        transaction.add(parked)


def unpark(transaction: Transaction, key: str) -> None:
    if key in transaction.state.waits.parked:
        transaction.add(RequestUnparked(key))


def earlier_try(state: State, request: ModelRequest) -> RequestParked | MustAsk | None:
    """Return what has been paid for on an earlier try of this request, or else the call that it still has in flight."""
    if not state.waits.count:
        return None
    form = request.form_in(state)
    for parked in state.waits.parked.values():
        has_progress = parked.reply.body if parked.reply else parked.withheld
        if parked.form == form and has_progress:
            return parked
    in_flight = tuple(key for key, flight in state.money.flights.items() if form and flight.event.kept_for == form)
    return MustAsk(in_flight) if in_flight else None


def rounds_in(parked: RequestParked) -> list[Round]:
    return msgspec.convert(loads(parked.withheld or "[]"), list[Round])


def recording_of(reply: HeldReply) -> Recording:
    return Recording([zlib.decompress(reply.body)], reply.is_stream)
