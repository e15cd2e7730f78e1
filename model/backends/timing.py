"""Measuring how fast a backend trains, logs included."""

import dataclasses
import time
from collections.abc import Callable

import torch

from model.backends.self_check import stand_in
from model.kernels import Kernels
from model.trainer import Trainer
from observables.experiment.condition import Condition
from observables.trajectory import Trajectories

TYPICAL_PRIME = 113


def rate(
    condition: Condition,
    kernels: Kernels,
    device: torch.device,
    p: int = TYPICAL_PRIME,
    seeds: int = 50,
    seconds: float = 1,
) -> float:
    """Measure the seed-steps per second of the condition's network, with a log each 25 steps."""
    settings = {
        "training.max_steps": 40_000,
        "training.log_every": 25,
        "training.early_stop": False,
    }
    timed = dataclasses.replace(stand_in(condition), p=p, fraction=0.4).with_settings(settings)
    interval = intervals(timed, seeds, device, kernels)
    if device.type == "cuda":
        interval()  # It captures the graph.
    seed_steps_per_interval = seeds * timed.training.log_every
    return repeats_per_second(interval, device, seconds) * seed_steps_per_interval


def intervals(
    condition: Condition, seeds: int, device: torch.device, kernels: Kernels
) -> Callable[[], None]:
    """Return a function that trains up to the next log, and starts again after the last step."""

    def start() -> Trainer:
        return Trainer(Trajectories.empty(condition, seeds), None, kernels, device)

    trainer = start()

    def interval() -> None:
        nonlocal trainer
        if trainer.finished:
            trainer = start()
        trainer.advance()

    return interval


def repeats_per_second(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    """Call `work` for about `seconds`, and return the calls per second.

    As in training, it waits for a GPU only before and after.
    """
    _wait_for(device)
    began = time.perf_counter()
    count = 0
    while count == 0 or time.perf_counter() - began < seconds:
        work()
        count += 1
    _wait_for(device)
    return count / (time.perf_counter() - began)


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()
