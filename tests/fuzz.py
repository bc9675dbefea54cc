"""`make fuzz`: atheris on the parsers. An input that fails is saved, and `python -m tests.fuzz FILE` runs it again."""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["runbrake"]):
    from tests.support import parsers, samples


def mutate(data, most, seed):
    """Most changes to bytes only break the JSON, so half of them put another value in a value's place."""
    chance, values = random.Random(seed), list(samples.VALUE.finditer(data))
    if not values or chance.random() < 0.5:
        return atheris.Mutate(data, most)
    old, new = chance.choice(values), chance.choice([chance.choice(samples.ODD), chance.choice(values)[0]])
    return (data[: old.start()] + new + data[old.end() :])[:most]


if __name__ == "__main__":
    corpus = Path(".tools/fuzz/corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(samples.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    has_input = any(not argument.startswith("-") for argument in sys.argv[1:])
    atheris.Setup(sys.argv + ([] if has_input else [str(corpus)]), parsers.feed, custom_mutator=mutate)
    atheris.Fuzz()
