"""Asking torch about this machine in a child process, so that the caller holds no CUDA context."""

import os
import re
import subprocess
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from observables.support.child import Child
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
    """Call a function in a fresh process, and return its result or raise its error.

    Raises `ChildProcessError` if the process dies.
    """
    with closing(Child(serve, leads_a_group=True)) as child:
        try:
            child.pipe.send((function, arguments))
            answer = child.pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"it ended with status {child.process.wait()}") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve(pipe: Connection) -> None:
    """Run in the child: make one call, and answer with its result or its error."""
    try:
        function, arguments = pipe.recv()
        pipe.send(function(*arguments))
    except Exception as error:
        error.add_note(traceback.format_exc())
        pipe.send(error)


def machine(wanted: str) -> Machine:
    """Describe the device that a worker would open, or raise the error that it would."""
    try:
        return in_a_child(_machine, wanted)
    except (ImportError, ChildProcessError) as error:
        raise UserError(f"torch does not load: {error}") from error


def _machine(wanted: str) -> Machine:
    import torch

    from model import device as devices

    device = devices.open_device(wanted)
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    name = devices.device_name(device)
    has_bf16 = devices.has_bf16(device)
    return Machine(device.type, name, gpus, has_bf16, str(torch.__version__))


def visible_gpus(count: int) -> list[str]:
    """Name each usable GPU or MIG slice as CUDA_VISIBLE_DEVICES does. `count` is torch's count.

    A process can open only one slice, so that count is 1 however many slices there are.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else _listed_by_the_driver()
    if any(name.startswith("MIG-") for name in names):
        return names
    if visible:
        return names[:count]
    return [str(index) for index in range(count)]


def _listed_by_the_driver() -> list[str]:
    """Return the UUID of each whole GPU, and of each slice of a divided one."""
    try:
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    names = []
    for card in re.split(r"^GPU ", listing, flags=re.MULTILINE):
        uuids = re.findall(r"UUID: ([^)]+)", card)  # The card's comes before those of its slices.
        names += uuids[1:] or uuids
    return names
