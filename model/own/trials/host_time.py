"""Estimating the time that is spent on each seed by itself: in a plain loop, and in observables."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from model.backends import EAGER
from model.ensemble import initial_checkpoint
from model.own.observables import measure_observables
from model.own.trials import of_training
from model.own.trials.on_a_gpu import Recorder
from model.plain import PlainEnsemble
from observables.experiment.condition import Condition

_SECONDS_PER_OPERATION = 8e-6
"""Assumed, for a GPU's launches. Without any arithmetic, a CPU took between 3 and 10 µs."""
_MOST_TIMED_EXAMPLES = 4_096
_TIMED_CALLS = 9
_TIMED_SECONDS = 0.2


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


def affordable(condition: Condition) -> Condition:
    """Return a condition whose steps and logs are quick to time, and as costly for each example."""
    nearest_quarter_octave = 2 ** (round(4 * math.log2(condition.batch)) / 4)
    training = dataclasses.replace(
        condition.training,
        sampling="replacement",
        batch_size=min(max(2, round(nearest_quarter_octave)), _MOST_TIMED_EXAMPLES),
        schedule="constant",
    )
    most = min(condition.observables.accuracy_max or math.inf, _MOST_TIMED_EXAMPLES)
    rules = dataclasses.replace(condition.observables, custom=(), accuracy_max=int(most))
    return dataclasses.replace(condition, training=training, observables=rules)


def of_a_plain_loop(condition: Condition) -> tuple[float, float]:
    """Time one seed's step and its log, on one core."""
    cpu = torch.device("cpu")
    untrained = initial_checkpoint(condition, [0])
    ensemble = PlainEnsemble(condition, untrained, EAGER.build(condition, cpu), cpu)
    steps = ensemble.steps(ensemble.step + 1 + _TIMED_CALLS)

    def log() -> None:
        finish = ensemble.start_log(stop=lambda: False)
        assert finish is not None
        finish()

    of_a_log = _seconds(log)  # It comes first, since a few steps may already diverge.
    return _seconds(lambda: next(steps)), of_a_log


def of_observables(condition: Condition) -> float:
    """Time a user's observables on one seed. Raises `UserCodeError` if one fails."""
    untrained = initial_checkpoint(condition, [0])
    functions = condition.observables.own_functions.values()
    return _seconds(lambda: measure_observables(condition, untrained, functions), calls=1)


def _seconds(work: Callable[[], object], calls: int = _TIMED_CALLS) -> float:
    """Return the median time of some calls, after a first one that loads what they need."""
    times: list[float] = []
    with _one_thread():
        work()
        while len(times) < calls and sum(times) < _TIMED_SECONDS:
            began = time.perf_counter()
            work()
            times.append(time.perf_counter() - began)
    return statistics.median(times)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Work as a worker does."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
