"""Which examples a log measures: each seed's training set, probe and held-out set.

All seeds pass over the same rows in the same order, so that a backend need not know of the splits.
Those rows depend on the condition alone. Otherwise a seed's floating-point rounding would depend on
the other seeds of its ensemble.

With label noise and a split for each seed, `task.examples` lists every example twice: row i has its
true label, and row i + `condition.examples` a redrawn one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from model import task
from observables.experiment.condition import Condition


class Sets(NamedTuple):
    """One seed's three sets, as row numbers of `task.examples`."""

    train: np.ndarray
    probe: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class LogPass:
    """The rows that a log passes over, and where in that pass each seed's sets lie."""

    rows: np.ndarray
    train: np.ndarray
    """[seed, example], or [1, example] if all seeds share a split. So is `test`."""
    test: np.ndarray
    probe: np.ndarray | slice
    """The same, or a slice if all seeds have one probe."""


def whole_sets(condition: Condition, seed: int) -> Sets:
    """Return all of a seed's examples in each set."""
    order = task.split_order(condition, seed)
    train_size, probe_size, test_size = condition.split_sizes
    test_start = condition.examples - test_size
    if condition.data.probe == "fixed":
        probe = _fixed_probe(condition)
    else:
        probe = order[test_start - probe_size : test_start]
    return Sets(order[:train_size], probe, order[test_start:])


def logged_sets(condition: Condition, seed: int) -> Sets:
    """Return the sets as they are logged, with at most `accuracy_max` examples to be scored."""
    sets = whole_sets(condition, seed)
    most = condition.observables.accuracy_max
    if not most:
        return sets
    ranks = np.argsort(_pass_order(condition))

    def earliest(rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(ranks[rows % condition.examples])[:most]]

    return Sets(earliest(sets.train), sets.probe, earliest(sets.test))


def plan_pass(condition: Condition, seeds: Sequence[int]) -> LogPass:
    is_shared = condition.data.split == "shared"
    if is_shared:
        seeds = seeds[:1]
    by_seed = [logged_sets(condition, seed) for seed in seeds]
    rows = _rows(condition, by_seed[0])
    # A row outside the pass gets a place past its end, which fails if it is ever used.
    places = np.full(2 * condition.examples, len(rows) + condition.examples)
    places[rows] = np.arange(len(rows))
    train = places[np.stack([sets.train for sets in by_seed])]
    probe = places[np.stack([sets.probe for sets in by_seed])]
    test = places[np.stack([sets.test for sets in by_seed])]
    if not condition.observables.spectrum:
        return LogPass(rows, train, test, slice(0, 0))
    if is_shared or condition.data.probe == "fixed":  # The probe's rows then lie together.
        return LogPass(rows, train, test, slice(int(probe[0, 0]), int(probe[0, -1]) + 1))
    return LogPass(rows, train, test, probe)


def _rows(condition: Condition, sets: Sets) -> np.ndarray:
    """Return the rows of the pass, given any one seed's logged sets."""
    order = _pass_order(condition)
    if condition.data.split == "per-seed":
        order = order[: condition.logged_examples]
        if condition.data.label_noise:
            return np.concatenate([order, order + condition.examples])
    elif condition.observables.accuracy_max:
        needed = sets if condition.observables.spectrum else (sets.train, sets.test)
        return order[np.isin(order, np.concatenate(needed))]
    return order


def _pass_order(condition: Condition) -> np.ndarray:
    """Order all examples, with a fixed probe first."""
    everything = np.arange(condition.examples)
    if condition.data.probe != "fixed":
        return everything
    probe = _fixed_probe(condition)
    return np.concatenate([probe, np.setdiff1d(everything, probe)])


def _fixed_probe(condition: Condition) -> np.ndarray:
    """Take evenly spaced rows of the shuffle, so that it favours no set of a shared split."""
    _, size, _ = condition.split_sizes
    return np.arange(size) * condition.examples // size
