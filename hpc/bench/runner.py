"""Timing ways of training side by side, each in processes of its own."""

import dataclasses
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from hpc.bench import baselines
from model import device as devices
from model.backends.choice import Choice, Chooser
from model.backends.timing import intervals, repeats_per_second
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings, Precision, TrainingSettings
from observables.support.errors import UserError

_MATMUL_SIDE = {"cpu": 1_024, "cuda": 8_192}
_MODELS = {
    "transformer": ModelSettings(),
    "small": ModelSettings(width=32, layers=1, feedforward=128),
    "quadratic": ModelSettings(kind="quadratic", width=256),
    "decoder": ModelSettings(kind="decoder"),
    "mlp": ModelSettings(kind="mlp", width=256, activation="relu"),
}
_OTHER_TRAINING = {
    "small": TrainingSettings(learning_rate=5e-3, betas=(0.9, 0.98), batch_size=128),
    "quadratic": TrainingSettings(
        learning_rate=0.01, betas=(0.9, 0.98), loss="mean_mse", sampling="full", log_every=100
    ),
}


@dataclass(frozen=True)
class Case:
    """One way of training to be timed, at one prime and one layout of processes and threads."""

    method: str
    """plain, look-up, vmap, jax, ours, compiled (ours on torch's compiler) or matmul (the peak)."""
    precision: Precision
    p: int
    seeds: int
    device: str
    processes: int = 1
    threads: int = 1
    model: str = "transformer"

    @property
    def condition(self) -> Condition:
        usual = _OTHER_TRAINING.get(self.model, TrainingSettings())
        training = dataclasses.replace(usual, precision=self.precision, early_stop=False)
        return Condition("add", self.p, 0.4, model=_MODELS[self.model], training=training)


@dataclass(frozen=True)
class Timing:
    """The measured speed and memory of one case."""

    rate: float
    """Seed-steps per second over all processes, or FLOP/s for matmul: the median of the rounds."""
    slowest: float
    fastest: float
    start_up_seconds: float
    peak_bytes: int
    """Of one process: device memory on CUDA, resident memory otherwise."""
    kernels: str
    """The backend, if the method is one of ours."""
    warnings: list[str]


class _Ready(NamedTuple):
    """What a case's process says once it has built its work."""

    start_up_seconds: float
    kernels: str
    warnings: list[str]


class _Started(NamedTuple):
    """A case's running processes, and what the slowest of them said."""

    pipes: list[Connection]
    ready: _Ready


def time_in_turns(cases: list[Case], rounds: int, seconds: float) -> list[Timing]:
    """Time the cases in turns, so that a change in the machine's load falls on all alike."""
    if len(cases) > 1 and cases[0].device == "cuda":  # Many cards admit one process at a time.
        return [timing for case in cases for timing in time_in_turns([case], rounds, seconds)]
    rates_by_case: list[list[float]] = [[] for _ in cases]
    peaks = [0] * len(cases)
    with _start(cases) as started:
        for _ in range(rounds):
            for index, (pipes, _ready) in enumerate(started):
                for pipe in pipes:
                    pipe.send(seconds)
                answers = [_receive(pipe) for pipe in pipes]
                rates_by_case[index].append(sum(rate for rate, _ in answers))
                peaks[index] = max(peak for _, peak in answers)
    return [
        Timing(
            rate=statistics.median(rates),
            slowest=min(rates),
            fastest=max(rates),
            start_up_seconds=ready.start_up_seconds,
            peak_bytes=peak,
            kernels=ready.kernels,
            warnings=ready.warnings,
        )
        for rates, peak, (_, ready) in zip(rates_by_case, peaks, started, strict=True)
    ]


def has_jax(device: str) -> bool:
    """Tell whether JAX is installed and can use this device. Asking may open the device."""
    return find_spec("jax") is not None and _jax().runs_on(device)


@contextmanager
def _start(cases: list[Case]) -> Iterator[list[_Started]]:
    """Start each case's processes and wait until they are ready. They end with the block."""
    context = multiprocessing.get_context("spawn")
    processes = []
    started = []
    try:
        for case in cases:
            pipes = []
            for _ in range(case.processes):
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(case, theirs))
                process.start()
                processes.append(process)
                theirs.close()
                pipes.append(ours)
            slowest = max(_receive(pipe) for pipe in pipes)
            started.append(_Started(pipes, slowest))
        yield started
    finally:
        for process in processes:
            process.kill()
            process.join()


def _receive(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except EOFError:
        raise UserError(
            "a benchmark process died. If memory ran out, lower --seeds; --check tests each backend"
        ) from None


def _serve(case: Case, pipe: Connection) -> None:
    """Run in a case's process: build the work, and then time it whenever the parent asks."""
    devices.prepare_process()  # Every method gets the same allocator settings.
    torch.set_num_threads(case.threads)
    device = devices.open_device(case.device)
    began = time.perf_counter()
    work, units, choice = _build(case, device)
    kernels = choice.kernels.backend if choice else ""
    warnings = list(choice.warnings) if choice else []
    pipe.send(_Ready(time.perf_counter() - began, kernels, warnings))
    while True:
        rate = units * repeats_per_second(work, device, pipe.recv())
        pipe.send((rate, _peak_bytes(case)))


def _build(case: Case, device: torch.device) -> tuple[Callable[[], Any], float, Choice | None]:
    """Return the work to repeat, its seed-steps or FLOPs, and the kernels if they are ours."""
    if case.method == "matmul":
        dtype = devices.set_precision(case.precision, device)
        side = _MATMUL_SIDE[device.type]
        a, b, out = torch.randn(3, side, side, device=device).to(dtype)
        torch.mm(a, b, out=out)
        return _waiting(lambda: torch.mm(a, b, out=out)), 2 * side**3, None
    choice = None
    if case.method in ("plain", "look-up"):
        work = baselines.plain_loop(
            case.condition, case.seeds, device, look_up=case.method == "look-up"
        )
    elif case.method == "vmap":
        work = baselines.vmap_ensemble(case.condition, case.seeds, device)
    elif case.method == "jax":
        work = _jax(case.threads).ensemble(case.condition, case.seeds, case.device)
        work()  # It compiles.
    else:
        preferred = "compiled" if case.method == "compiled" else ""
        choice = Chooser(case.condition, device, seeds=case.seeds).choose(preferred)
        work = intervals(case.condition, case.seeds, device, choice.kernels)
    if device.type == "cuda":
        work()  # Graph capture and cuBLAS set-up. On a CPU the first interval is like the rest.
    return work, case.seeds * case.condition.training.log_every, choice


def _waiting(product: Callable[[], torch.Tensor]) -> Callable[[], float]:
    """Make each product wait for its result. Otherwise a card would be handed minutes of them."""
    return lambda: product()[0, 0].item()


def _jax(threads: int = 1) -> Any:
    """Import the JAX ensemble. XLA reads its number of threads, and how to take memory, once."""
    os.environ.update(NPROC=str(threads), XLA_PYTHON_CLIENT_PREALLOCATE="false")
    from hpc.bench import jax_ensemble

    return jax_ensemble


def _peak_bytes(case: Case) -> int:
    if case.device == "cuda":
        return _jax().peak_bytes() if case.method == "jax" else torch.cuda.max_memory_reserved()
    unit = 1 if sys.platform == "darwin" else 1_024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
