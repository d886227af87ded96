"""A quick, seeded share of `make fuzz`, and the inputs that it has found."""

import random

import pytest

from fuzz.targets import TARGETS

FOUND = [
    # A roster that is none, under a right checksum.
    (
        "journal",
        b"\x86\xa9server_id\xa6server\xaabase_index\x01\xa9base_term\x00\xa6ros"
        b"ter\x83\xa7members\x90\xa7removed\x90\xaeawaited_voters\x00\xacstar"
        b"ts_after\x00\xa7reaches\x01\xc1\xc1\x96\xa0\x00\xc0\x01\x01\x92\x93\xc4\x06\x11entry\x02\x01\x93\xc4\x06\x10entry\x03\x01",
    ),
]


def mutated(chance, data, words):
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(data) + 1), chance.choice((0, 1, 1, 4, 30))
        start = chance.randrange(len(data) + 1)
        pieces = (b"", chance.randbytes(1), data[start : start + 20], chance.choice(words).encode())
        data = data[:at] + chance.choice(pieces) + data[at + size :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_gives_a_value_or_a_clear_refusal(name):
    target, chance = TARGETS[name], random.Random(name)
    samples, words = list(target.samples()), ["0", *target.words()]
    refused = 0
    for _ in range(150):
        try:
            target.read(mutated(chance, chance.choice(samples), words))
        except target.refusals:
            refused += 1
    assert refused or not target.refusals


@pytest.mark.parametrize(("name", "data"), FOUND)
def test_what_once_crashed_is_refused(name, data):
    with pytest.raises(TARGETS[name].refusals):
        TARGETS[name].read(data)
