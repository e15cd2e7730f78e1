"""Estimating the time that the host spends on each seed by itself, which no GPU shortens."""

import time

import torch

from model.ensemble import initial_checkpoint
from model.own.observables import measure_observables
from model.own.trials import of_training
from model.own.trials.on_a_gpu import Recorder
from observables.experiment.condition import Condition

_SECONDS_PER_OPERATION = 8e-6
"""Assumed, for a GPU's launches. Without any arithmetic, a CPU took between 3 and 10 µs."""


def of_a_step(condition: Condition) -> float:
    """Return the seconds that one more seed adds to a step, where seeds step one by one.

    Operations are counted and not timed, because a timing on a CPU would hold their arithmetic.
    """
    more = _operations_in_a_step(condition, seeds=3)
    fewer = _operations_in_a_step(condition, seeds=2)
    return (more - fewer) * _SECONDS_PER_OPERATION


def _operations_in_a_step(condition: Condition, seeds: int) -> int:
    ensemble = of_training.small_ensemble(condition, seeds)
    steps = ensemble.steps(ensemble.step + 2)
    next(steps)  # An optimiser makes its state in the first.
    with Recorder() as recorder:
        next(steps)
    return len(recorder.sizes)


def of_observables(condition: Condition) -> float:
    """Time a user's observables on one seed. Raises `UserCodeError` if one fails."""
    untrained = initial_checkpoint(condition, [0])
    functions = condition.observables.own_functions.values()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in a worker.
    try:
        measure_observables(condition, untrained, functions)  # It loads what they need.
        began = time.perf_counter()
        measure_observables(condition, untrained, functions)
        return time.perf_counter() - began
    finally:
        torch.set_num_threads(threads)
