"""Random draws that depend on the place in the run, and not on the process that makes them."""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_for(*place: object) -> int:
    return zlib.crc32(repr(place).encode())


def seed_cpu(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def seed_all(seed: int) -> None:
    seed_cpu(seed)
    torch.manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators of Python, NumPy and torch's CPU, and puts them back afterwards."""
    numpy = sys.modules.get("numpy")
    states = random.getstate(), torch.get_rng_state(), numpy and numpy.random.get_state()
    seed_cpu(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy:
            numpy.random.set_state(states[2])


def generator_states() -> tuple[object, ...]:
    """A value that changes whenever one of the CPU's global generators is drawn from."""
    numpy = sys.modules.get("numpy")
    return random.getstate(), torch.get_rng_state().tolist(), numpy and repr(numpy.random.get_state())
