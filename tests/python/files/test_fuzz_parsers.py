"""A short, seeded stand-in for fuzzing the parsers that are written in Python."""

import random
import signal

import pytest

from fuzz_parsers import TARGETS, accepts, set_up
from support import host_only

pytestmark = host_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    set_up()
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def mutated(seed, rng):
    data = bytearray(seed)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        new = rng.choice([rng.randbytes(1), data[other : other + rng.randint(1, 8)], b""])
        data[at : at + rng.choice([len(new), 0, 1])] = new
    return bytes(data)


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files_are_read_or_refused_with_our_errors(target):
    rng, seeds = random.Random(0), TARGETS[target][1]()
    assert all(accepts(target, seed) for seed in seeds)
    assert not all([accepts(target, mutated(rng.choice(seeds), rng)) for _ in range(60)])  # noqa: C419
