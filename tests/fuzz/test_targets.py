"""The fuzz targets without atheris: their seeds, and seeded mutations of those."""

import random

import pytest

from tests.fuzz.targets import TARGETS, seeds


def mutated(seed, chance):
    data = bytearray(seed)
    for _ in range(chance.randint(1, 4)):
        at, source = chance.randrange(len(data) + 1), chance.randrange(len(seed))
        data[at : at + chance.randrange(4)] = chance.choice([b"", chance.randbytes(1), seed[source : source + 8]])
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_their_mutations(name):
    chance = random.Random(name)
    for seed in seeds(name):
        for data in (seed, *(mutated(seed, chance) for _ in range(20))):
            TARGETS[name](data)
