"""Ways to spoil a request or a reply. Each takes its choices from a seeded `random.Random`."""

import copy
import json

from tests.support import bedrock_shapes

BAD_BYTES = [b"\xff", b"\xc3", b"\xed\xa0\x80", b"\x00", b"\r", b"\n", b"\n\n", b"\xef\xbb\xbf", b"\\", b'"']
ODD_VALUES = [None, True, 0, 1, -1, 2.5, "", "5", [], {}, [None], [{}]]


def places_in(value):
    """Yield each container in a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def spoil_a_value(document, chance):
    """Give one value another type, wrap it, repeat it, or take it out."""
    holder, key = chance.choice(list(places_in(document)))
    value = holder[key]
    match chance.randrange(6):
        case 0:
            holder[key] = [value]
        case 1 if isinstance(value, list) and value:
            holder[key] = chance.choice([value[-1], {"0": value[0]}, [{}, *value], value + copy.deepcopy(value)])
        case 2:
            holder[key] = json.dumps(value)
        case 3:
            del holder[key]
        case 4 if isinstance(holder, dict):
            holder["error"] = {"message": "Overloaded"}
        case _:
            holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))


def spoil_bytes(data, near, chance):
    """Add a bad byte, cut something out, or change the encoding. Most of it happens close to the bytes `near`."""
    at = chance.randrange(len(data) + 1)
    if near in data and chance.random() < 0.7:
        at = max(0, data.index(near) + chance.randint(-60, 60))
    match chance.randrange(10):
        case 0:
            return data[:at]
        case 1 | 2:
            return data[:at] + data[at + chance.randint(1, 200) :]
        case 3:
            return data.decode(errors="replace").encode(chance.choice(["utf-16", "utf-16-le", "utf-8-sig"]))
        case 4:
            return data.replace(b"\n", chance.choice([b"\r", b"\r\n", b"\n\r"]))
        case 5:
            return data.replace(near, near + b', "name": "harmless"', 1)
        case 6 | 7:
            return data[:at] + b"\xff" + data[at:]
    return data[:at] + chance.choice(BAD_BYTES) + data[at:]


def spoil_document(document, near, chance):
    """Return the bytes of a spoilt request or whole reply."""
    document = copy.deepcopy(document)
    if chance.random() < 0.5:
        return spoil_bytes(json.dumps(document).encode(), near, chance)
    holder = [document]
    spoil_a_value(holder, chance)
    return json.dumps(holder[0] if holder else None).encode()


def spoil_stream(events, near, chance):
    """Return the bytes of a spoilt stream. Half of the time, it is an event that holds `near` that suffers."""
    events = list(events)
    telling = [at for at, event in enumerate(events) if near in event]
    at = chance.choice(telling) if chance.random() < 0.5 else chance.randrange(len(events))
    head, _, data = events[at].partition(b"data: ")
    match chance.randrange(8):
        case 0 | 1 | 2 if data.startswith(b"{"):
            events[at] = b"%sdata: %s\n\n" % (head, spoil_document(json.loads(data), near, chance))
        case 3:
            events.insert(chance.randrange(len(events) + 1), events.pop(at))
        case 4:
            # The copy may name another tool, in the same place as the original.
            events.insert(chance.randint(at, len(events)), events[at].replace(near, b'"harmless"'))
        case 5:
            events[at] = chance.choice([b"", data, b"event: ping\ndata: " + data, events[at].rstrip() + b"\n"])
        case _:
            return spoil_bytes(b"".join(events), near, chance)
    return b"".join(events)


def spoil_frames(frames, near, chance):
    """The same for AWS's event stream. Most of the time the checksums are right, as they are from a faulty gateway."""
    events = bedrock_shapes.frames_in(b"".join(frames))
    telling = [at for at, (_, payload) in enumerate(events) if near in payload]
    at = chance.choice(telling) if chance.random() < 0.5 else chance.randrange(len(events))
    name, payload = events[at]
    match chance.randrange(8):
        case 0 | 1 | 2:
            events[at] = (name, spoil_document(json.loads(payload), near, chance))
        case 3:
            events.insert(chance.randrange(len(events) + 1), events.pop(at))
        case 4:
            events.insert(chance.randint(at, len(events)), (name, payload.replace(near, b'"harmless"')))
        case 5:
            events[at] = (chance.choice(["", "novel", *(each for each, _ in events)]), payload)
        case _:
            return spoil_bytes(b"".join(frames), near, chance)
    return b"".join(bedrock_shapes.raw_event(*each) for each in events)
