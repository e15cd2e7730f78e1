"""What a worker does before it trains: it opens the device, and chooses and checks a backend."""

import platform
import time
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import torch

from hpc.jobs import code
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Options
from hpc.worker import compile_cache, race
from hpc.worker.supervisor import Supervisor
from model import device as devices
from model import driver
from model.backends.choice import Choice, Chooser
from observables.experiment.condition import Condition
from observables.store.condition_file import Provenance


@dataclass(frozen=True)
class Started:
    """The device and the kernels to train with, and their record for the condition's file."""

    device: torch.device
    choice: Choice
    provenance: dict[str, Any]


def start(
    launch: Launch,
    condition: Condition,
    seeds: int,
    options: Options,
    history: Provenance,
    supervisor: Supervisor,
) -> Started:
    """Prepare to train this many `seeds`. `history` holds the condition's earlier attempts."""
    began = time.monotonic()
    devices.prepare_process(condition)
    warnings = compile_cache.replace_if_unfit()
    device = devices.open_device(options.device)
    name = devices.device_name(device)
    chooser = Chooser(
        condition,
        device,
        options.compile,
        supervisor.failures,
        supervisor.watch,
        seeds,
        supervisor.passed,
    )
    # Only a GPU's compilers keep a cache, and that of a local run outlives it.
    uses_a_cache = device.type == "cuda" and options.compile
    shares = uses_a_cache and launch.kind != "local" and not supervisor.is_second_try
    with compile_cache.shared(launch.root, name) if shares else nullcontext():
        preferred = _backend_to_keep(history, name, options) or race.winner(launch.root, chooser)
        choice = chooser.choose(preferred)
    if supervisor.is_second_try:
        compile_cache.withdraw(launch.root, name)
    warnings = [*warnings, *choice.warnings]
    kernels = choice.kernels
    found_no_gpu = options.device == "auto" and device.type == "cpu"
    if found_no_gpu and torch.version.cuda is None and (cause := driver.first_misfit()):
        warnings.append(f"training on the CPU beside a GPU: {cause}")
    provenance = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": platform.node(),
        "code": code.version(),
        "torch": str(torch.__version__),
        "device": name,
        "precision": kernels.precision,
        "kernels": kernels.backend,
        "cuda_graphs": kernels.replayed,
        "warnings": warnings,
        "devices": supervisor.cores if device.type == "cpu" else 1,
        "start_up_seconds": time.monotonic() - began,
    }
    return Started(device, choice, provenance)


def _backend_to_keep(history: Provenance, device_name: str, options: Options) -> str:
    """Return the latest attempt's backend, so that the condition goes on rounding as it began.

    It is empty if the kind of device has changed, or the user now allows compiling.
    """
    if not history or history[-1]["device"] != device_name:
        return ""
    latest = history[-1]
    # Only --no-compile leads to the eager kernels without a warning.
    was_told_not_to_compile = latest["kernels"] == "eager" and not latest["warnings"]
    return "" if was_told_not_to_compile and options.compile else latest["kernels"]
