"""Asking torch about this machine in a child process, so that the caller holds no CUDA context."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, TypeVar

from observables.support.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Machine:
    """What a worker would find here."""

    device: str
    """Either `cpu` or `cuda`."""
    name: str
    gpus: int
    has_bf16: bool
    torch: str


def in_a_child(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a fresh process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def machine(wanted: str) -> Machine:
    """Describe the device that a worker would open, or raise the error that it would."""
    try:
        return in_a_child(_machine, wanted)
    except (ImportError, BrokenProcessPool) as error:
        raise UserError(f"torch does not load: {error}") from error


def _machine(wanted: str) -> Machine:
    import torch

    from model import device as devices

    device = devices.open_device(wanted)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    name, has_bf16 = devices.device_name(device), devices.has_bf16(device)
    return Machine(device.type, name, gpus, has_bf16, str(torch.__version__))
