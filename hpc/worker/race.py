"""Whether the Triton kernels beat compiled torch: timed once per kind of card, kept in the root."""

import json
import time
from contextlib import suppress
from pathlib import Path

from hpc.worker import compile_cache
from model import device as devices
from model.backends import COMPILED, TRITON, timing, triton
from model.backends.choice import Chooser
from observables.files import atomic, layout

CONTENDERS = (TRITON, COMPILED)
_PATIENCE_SECONDS = 1_800


def winner(root: Path, chooser: Chooser) -> str:
    """The faster backend's name. Empty if there is no race, or another task is running it."""
    if not set(CONTENDERS) <= set(chooser.candidates()) or triton.is_interpreted():
        return ""
    path = _record(root, chooser)
    if not path.exists():
        if any(map(chooser.obstacle, CONTENDERS)) or not _claim(path):
            return ""
        rates = {}
        for backend in CONTENDERS:
            choice = chooser.take(backend)
            with chooser.watch(choice.trial):
                rates[backend.name] = timing.rate(chooser.condition, choice.kernels, chooser.device)
        remember(root, chooser, rates)
    rates = json.loads(path.read_bytes())["seed_steps_per_second"]
    return max(rates, key=rates.get)


def remember(root: Path, chooser: Chooser, rates: dict[str, float]) -> None:
    record = {"device": devices.device_name(chooser.device), "seed_steps_per_second": rates}
    atomic.replace(_record(root, chooser), json.dumps(record))


def _record(root: Path, chooser: Chooser) -> Path:
    model, training = chooser.condition.model, chooser.condition.training
    sizes = (model.width, model.layers, model.heads, model.feedforward, training.batch_size)
    name = compile_cache.key(devices.device_name(chooser.device), training.precision, sizes)
    return layout.kernels(root) / f"{name}.json"


def _claim(record: Path) -> bool:
    """One task in each half hour may run the race, so a racer that dies holds nothing up."""
    with suppress(FileExistsError):
        atomic.create(record.with_suffix(f".{int(time.time() // _PATIENCE_SECONDS)}"), "")
        return True
    return False
