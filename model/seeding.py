"""Seeding the global generators, so that what is drawn depends only on a seed and a step."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_torch(value: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)


def seed_others(value: int) -> None:
    """Seed numpy's and Python's generators, from which a user's code may draw too."""
    np.random.seed(value % 2**32)
    random.seed(value)


def states() -> tuple[object, ...]:
    """Return a value that changes with any draw from the three generators of the CPU."""
    of_numpy = [np.asarray(part).tobytes() for part in np.random.get_state()]
    return torch.get_rng_state().numpy().tobytes(), of_numpy, random.getstate()


@contextmanager
def seeded(value: int) -> Iterator[None]:
    """Seed the three generators of the CPU for a block, and then put them back as they were."""
    of_numpy = np.random.get_state()
    of_python = random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(value)
            seed_others(value)
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
