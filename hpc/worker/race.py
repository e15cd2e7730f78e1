"""Choosing between the Triton kernels and compiled torch, by timing both.

The first task on each kind of card runs this race, and stores the result in the root.
"""

import json
import math
import time
from contextlib import suppress
from pathlib import Path

import torch

from hpc.worker import compile_cache
from model import device as devices
from model.backends import COMPILED, TRITON, Backend, timing, triton
from model.backends.choice import Chooser
from observables.store import atomic, fresh, layout

CONTENDERS = (TRITON, COMPILED)
_PATIENCE_SECONDS = 1_800
_SMALLEST_PRIME = 7
_CLEAR_MARGIN = 1.25
"""How many times faster a backend must be to replace Triton's, which alone repeats its bits."""


def winner(root: Path, chooser: Chooser) -> str:
    """Return the name of the backend to prefer, and run the race first if none is stored.

    The name is empty if only one of the two could serve, or if another task is running the race.
    """
    if not set(CONTENDERS) <= set(chooser.candidates()) or triton.is_interpreted():
        return ""
    path = _record(root, chooser)
    if not fresh.exists(path):
        if any(map(chooser.obstacle, CONTENDERS)) or not _take_turn(path):
            return ""
        remember(root, chooser, {backend.name: _rate(chooser, backend) for backend in CONTENDERS})
    return faster(json.loads(path.read_bytes())["seed_steps_per_second"])


def faster(rates: dict[str, float]) -> str:
    """Return the backend that tasks should use, given each one's seed-steps per second."""

    def favoured_rate(name: str) -> float:
        return rates[name] * _CLEAR_MARGIN if name == TRITON.name else rates[name]

    return max(rates, key=favoured_rate)


def remember(root: Path, chooser: Chooser, rates: dict[str, float]) -> None:
    """Store each backend's seed-steps per second, for this kind of card and this model."""
    record = {"device": devices.device_name(chooser.device), "seed_steps_per_second": rates}
    atomic.replace(_record(root, chooser), json.dumps(record))


def _rate(chooser: Chooser, backend: Backend) -> float:
    """Time the task's seeds, at a size no larger than the task's. Zero if they do not fit."""
    condition = chooser.condition
    p = min(timing.TYPICAL_PRIME, max(_SMALLEST_PRIME, math.isqrt(condition.examples)))
    try:
        choice = chooser.take(backend)
        with chooser.watch(choice.trial):
            return timing.rate(condition, choice.kernels, chooser.device, p, chooser.seeds)
    except torch.OutOfMemoryError:
        return 0


def _record(root: Path, chooser: Chooser) -> Path:
    model = chooser.condition.model
    training = chooser.condition.training
    sizes = (model.width, model.layers, model.heads, model.feedforward, training.batch_size)
    name = compile_cache.key(devices.device_name(chooser.device), training.precision, sizes)
    return layout.kernels(root) / f"{name}.json"


def _take_turn(record: Path) -> bool:
    """Tell whether this task may race. One may in each half hour, in case a racer dies."""
    turn = int(time.time() // _PATIENCE_SECONDS)
    with suppress(FileExistsError):
        atomic.create(record.with_suffix(f".{turn}"), "")
        return True
    return False
