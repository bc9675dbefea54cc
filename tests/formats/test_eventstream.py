"""AWS's event stream, checked against botocore's reader and the mock's writer."""

import struct
from binascii import crc32

import pytest

from runbrake.core.faults import Fault
from runbrake.formats.framing import eventstream
from tests.support import bedrock_shapes, samples

DATA = b"".join(samples.FRAMES)


def prelude(size, header_bytes):
    lengths = struct.pack("!II", size, header_bytes)
    return lengths + struct.pack("!I", crc32(lengths))


def with_headers(headers):
    data = prelude(16 + len(headers), len(headers)) + headers
    return data + struct.pack("!I", crc32(data))


def test_frames_keep_their_bytes_however_the_stream_is_cut():
    parser = eventstream.Parser()

    frames = [frame for at in range(len(DATA)) for frame in parser.feed(DATA[at : at + 1])]

    assert [frame.raw for frame in frames] == samples.FRAMES
    assert [(frame.label.name, frame.data) for frame in frames] == bedrock_shapes.frames_in(DATA)


def test_botocore_reads_what_is_written():
    written = eventstream.encode({"a": "é"}, "one") + eventstream.encode_exception({"message": "b"}, "two")
    edited = eventstream.edited(written, lambda payload: payload.replace(b"b", b"longer"))

    assert bedrock_shapes.frames_in(edited) == [("one", '{"a":"é"}'.encode()), ("two", b'{"message":"longer"}')]


def test_a_change_to_any_byte_is_found():
    frame = samples.FRAMES[0]
    for at in range(len(frame)):
        with pytest.raises(Fault, match="checksum"):
            eventstream.Parser().feed(frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :])


def test_headers_of_every_type_are_passed_over():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    headers = b"".join(bytes([1, 97 + kind, kind]) + bytes(size) for kind, size in sizes.items())
    frame = with_headers(headers + b"\x01z\x06\x00\x02ab" + b"\x0b:event-type\x07\x00\x01x")

    assert [each.label.name for each in eventstream.Parser().feed(frame)] == ["x"]
    assert bedrock_shapes.frames_in(frame) == [("x", b"")]


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (prelude(0, 0), "size"),
        (prelude(2**31, 0), "size"),
        (prelude(2**20, 2**19), "size"),
        (with_headers(b"\x05ab"), "cut off"),
        (with_headers(b"\x01a\x07\x00\x09b"), "cut off"),
        (with_headers(b"\x01a\x63"), "unknown type"),
        (with_headers(b"\x01a\x00\x01a\x01"), "twice"),
    ],
    ids=range(7),
)
def test_a_frame_that_breaks_the_protocol_is_an_error_and_is_not_waited_for(data, says):
    with pytest.raises(Fault, match=says):
        eventstream.Parser().feed(data)
