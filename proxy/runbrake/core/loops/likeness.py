"""Compares the sketches of two calls, or of two results."""

from runbrake.core.loops.sketches import SAMPLE_SIZE, CallSketch, ResultSketch


def alike(one: CallSketch, other: CallSketch) -> bool:
    """Tell whether two calls share half of their words, or share some and differ in one."""
    if one_apart(one, other) and not set(one.words).isdisjoint(other.words):
        return True
    return _overlap(one.words, other.words) >= 1 / 2


def one_apart(one: CallSketch, other: CallSketch) -> bool:
    """Tell whether two calls differ in no more than their numbers and one word, as the items of a batch do."""
    return len(one.words) < SAMPLE_SIZE and len(set(one.words).symmetric_difference(other.words)) <= 2


def same_message(one: ResultSketch, other: ResultSketch) -> bool:
    """Tell whether two errors or empty answers differ in no more than their numbers and what they echo of the calls."""
    if one.gist == other.gist:
        return True
    return bool(one.wording) and (one.wording, one.message) == (other.wording, other.message)


def objects_to_another_part(call: CallSketch, error: ResultSketch, later_error: ResultSketch) -> bool:
    """Tell whether a later error names something that this call had too, and that its error had not yet come to."""
    if not error.echoes:
        return False
    return any(
        word in call.words or _is_beyond(call.words, word) for word in set(later_error.echoes) - set(error.echoes)
    )


def _is_beyond(sample: tuple[int, ...], word: int) -> bool:
    """Tell whether a text may have a word though its sample does not."""
    return len(sample) == SAMPLE_SIZE and word > sample[-1]


def similar_message(one: ResultSketch, other: ResultSketch) -> bool:
    """Tell whether two errors or empty answers are in mostly the same words."""
    return bool(one.wording and other.wording) and _overlap(one.wording, other.wording) >= 2 / 3


def _overlap(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    """Estimate the share of words in common. The smallest hashes of both texts are a fair sample of their union."""
    if one == other:
        return 1
    sample = sorted({*one, *other})[:SAMPLE_SIZE]
    return len(set(sample).intersection(one, other)) / len(sample)
