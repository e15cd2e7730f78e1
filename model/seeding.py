"""Seeding torch's generator, so that what a step draws depends only on its seed and its number."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from model import task


@contextmanager
def for_step(device: torch.device, stream: int, number: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes a seed, and seeds torch for that seed's part of this step.

    `stream` is one of those in `task`. The generators are put back as they were afterwards.
    """
    is_cuda = device.type == "cuda"

    def begin(seed: int) -> None:
        value = int(task.draw(seed, stream, number, 1)[0])
        torch.default_generator.manual_seed(value)
        if is_cuda:
            torch.cuda.manual_seed(value)

    with torch.random.fork_rng(devices=[device] if is_cuda else []):
        yield begin
