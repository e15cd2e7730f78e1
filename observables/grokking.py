"""The rules that read one seed's logs: when it groks, when it stops early, and its phase.

A trajectory is what `Trajectories.of_seed` returns.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from observables.column_names import START_ACCURACY
from observables.experiment.settings import LogRules

Trajectory = Mapping[str, np.ndarray]

NO_MEMORISATION = "no_memorisation"
MEMORISATION_ONLY = "memorisation_only"
GROKKING = "grokking"
INSTANT = "instant_generalisation"
DIVERGED = "diverged"
FAILED_START = "failed_start"
"""What stands in place of a phase if the first stage of a generalised start did not generalise."""
PHASES = (NO_MEMORISATION, MEMORISATION_ONLY, GROKKING, INSTANT, DIVERGED)
DELAY_FACTOR = 5
"""Generalising is late if it takes this many times the steps of memorising."""
COLLAPSED_BELOW = 0.9
"""An accuracy has collapsed if it falls below this share of the mark that it had passed."""


def window_length(rules: LogRules) -> int:
    """Return how many consecutive logs `has_grokked` judges."""
    return max(1, rules.grok_logs)


def has_grokked(test: np.ndarray, train: np.ndarray, rules: LogRules) -> np.ndarray:
    """Tell whether held-out accuracy is high and steady, and training accuracy is high.

    `test[..., log]` holds whole windows of held-out accuracies, and `train` holds the training
    accuracy at the end of each window. With `grok_logs = 0` it is enough to pass the mark.
    """
    if not rules.grok_logs:
        return test[..., -1] > rules.grok_accuracy
    return (
        (test.mean(axis=-1) > rules.grok_accuracy)
        & (test.std(axis=-1) < rules.grok_std)
        & (train > rules.grok_train_accuracy)
    )


def grok_step(trajectory: Trajectory, rules: LogRules) -> int | None:
    """Return the step of the first log at which the seed has grokked, or None if it never has.

    A generalised start begins so, and therefore counts only if it is still so at its last log.
    """
    length = window_length(rules)
    if len(trajectory["step"]) < length:
        return None
    ends = slice(length - 1, None)
    windows = sliding_window_view(trajectory["test_accuracy"], length)
    holds = has_grokked(windows, trajectory["train_accuracy"][ends], rules)
    if START_ACCURACY in trajectory and not holds[-1]:
        return None
    return _first(trajectory["step"][ends], holds)


def has_failed_start(trajectory: Trajectory, rules: LogRules) -> bool:
    """Tell whether the seed has a first stage, and did not generalise in it."""
    start_accuracy = trajectory.get(START_ACCURACY, np.empty(0))  # It is the same in every log.
    return len(start_accuracy) > 0 and bool(start_accuracy[0] <= rules.grok_accuracy)


def should_stop(htc: np.ndarray, steps_since_grok: int, rules: LogRules) -> bool:
    """Tell whether a seed that has grokked has also settled, given its logs of HTC so far."""
    if steps_since_grok < rules.stop_steps or len(htc) < rules.stop_logs:
        return False
    return bool(_has_settled(htc[-rules.stop_logs :], rules))


def logs_until_stop(trajectory: Trajectory, rules: LogRules) -> int | None:
    """Return how many logs the seed has when `should_stop` first holds, or None if never."""
    grokked = grok_step(trajectory, rules)
    htc = trajectory["htc"]
    if grokked is None or len(htc) < rules.stop_logs:
        return None
    logs = np.arange(rules.stop_logs, len(htc) + 1)
    settled = _has_settled(sliding_window_view(htc, rules.stop_logs), rules)
    steps_since_grok = trajectory["step"][logs - 1] - grokked
    return _first(logs, settled & (steps_since_grok >= rules.stop_steps))


def _has_settled(windows: np.ndarray, rules: LogRules) -> np.ndarray:
    """Tell whether HTC is steady in each window. Without a spectrum it is not waited for."""
    return (windows.std(axis=-1) < rules.stop_std) | (not rules.spectrum)


def tail(values: np.ndarray, rules: LogRules) -> np.ndarray:
    """Return the last of these logs, which give a final value."""
    return values[len(values) - rules.tail_length(len(values)) :]


def average(values: np.ndarray, rules: LogRules) -> float:
    return float(np.median(values) if rules.tail_average == "median" else values.mean())


def final_value(values: np.ndarray, rules: LogRules) -> float:
    return average(tail(values, rules), rules)


def has_collapsed(accuracy: np.ndarray, mark: float) -> np.ndarray:
    """Tell for each log whether this accuracy has passed its mark, and fallen well below it."""
    has_passed = np.logical_or.accumulate(accuracy > mark)
    return has_passed & (accuracy < COLLAPSED_BELOW * mark)


def count_collapses(accuracy: np.ndarray, mark: float) -> int:
    """Count how often an accuracy collapses. It must pass the mark again to collapse again."""
    is_above = accuracy > mark
    sides = is_above[is_above | (accuracy < COLLAPSED_BELOW * mark)]
    return int(np.count_nonzero(sides[:-1] & ~sides[1:]))


def in_collapse(trajectory: Trajectory, rules: LogRules) -> np.ndarray:
    """Tell for each log whether the training or the held-out accuracy has collapsed."""
    of_training = has_collapsed(trajectory["train_accuracy"], rules.train_accuracy)
    return of_training | has_collapsed(trajectory["test_accuracy"], rules.grok_accuracy)


def milestones(trajectory: Trajectory, rules: LogRules) -> tuple[int | None, int | None]:
    """Return the first steps at which training and held-out accuracy passed their thresholds."""
    steps = trajectory["step"]
    return (
        _first(steps, trajectory["train_accuracy"] > rules.train_accuracy),
        _first(steps, trajectory["test_accuracy"] > rules.grok_accuracy),
    )


def phase(trajectory: Trajectory, rules: LogRules) -> str:
    """Classify a seed that has not diverged as one of `PHASES`."""
    memorised, generalised = milestones(trajectory, rules)
    if generalised is None or grok_step(trajectory, rules) is None:
        return NO_MEMORISATION if memorised is None else MEMORISATION_ONLY
    return GROKKING if memorised and _is_delayed(memorised, generalised, rules) else INSTANT


def _is_delayed(memorised: int, generalised: int, rules: LogRules) -> bool:
    """Tell whether generalising came late: by `instant_steps`, or by default also by a factor.

    The default number of steps suits the paper's model, and is too many for a faster network.
    """
    is_default = rules.instant_steps == LogRules.instant_steps
    is_late_by_a_factor = is_default and generalised >= DELAY_FACTOR * memorised
    return is_late_by_a_factor or generalised - memorised >= rules.instant_steps


def _first(steps: np.ndarray, holds: np.ndarray) -> int | None:
    return int(steps[holds.argmax()]) if holds.any() else None
