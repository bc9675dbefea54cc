"""A snapshot is the state at some head of a log, so that a process need only fold the records after that.

It is a cache. Only the very code that wrote one reads it, and anything amiss with it means that the log is folded anew.
"""

import hashlib
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

import runbrake
from runbrake.core.state import State
from runbrake.store.hidden_turns import Address, Contents
from runbrake.store.logs import Head
from runbrake.store.state_codec import Flat, flatten, rebuild


class Snapshot(NamedTuple):
    head: Head
    state: State
    hidden: list[Address]
    """Where the log has the state's bulky hidden turns."""
    size: int
    """The bytes of memory that the state takes."""


@cache
def version() -> bytes:
    """Return a digest of this release's source, since a change to any fold or type makes another state of a log."""
    digest = hashlib.sha256(runbrake.__version__.encode())
    for path in sorted(Path(runbrake.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def encode(head: Head, state: State) -> tuple[bytes, int]:
    """Return the snapshot's bytes, and how much memory the state takes."""
    flat = flatten(state)
    # zlib's checksum is what shows damage.
    return version() + zlib.compress(msgspec.msgpack.encode((head, flat)), level=1), flat.size


def decode(data: bytes, contents: Contents) -> Snapshot | None:
    """Return None if it is damaged, or was written by other code."""
    if not data.startswith(version()):
        return None
    try:
        head, flat = msgspec.msgpack.decode(zlib.decompress(data.removeprefix(version())), type=tuple[Head, Flat])
        state, hidden = rebuild(flat, contents)
    except (zlib.error, msgspec.DecodeError, TypeError, ValueError, LookupError):
        return None
    return Snapshot(head, state, hidden, flat.size)
