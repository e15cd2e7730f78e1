"""Measuring a user's own observables, which are functions of one seed's network and its data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model import logged_sets, seeding, task
from model.own.user_code import Code
from model.reference import has_diverged, initial_network, restore_network
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer
from observables.trajectory import Checkpoint, check_shape

MAX_NUMBERS = 100_000
"""The most numbers in one value, so that submit's trial refuses a slip before it fills a disk."""


class Data(NamedTuple):
    """The examples that a user's observable is given, in this seed's split.

    Each row holds an example's inputs and then its labels.
    """

    train: Tensor
    probe: Tensor
    test: Tensor


def measure_observables(
    condition: Condition,
    checkpoint: Checkpoint,
    functions: Iterable[Pointer],
    is_local: bool = False,
) -> dict[str, np.ndarray]:
    """Call each function on each of the checkpoint's seeds, and return arrays [seed, ...] by name.

    Each call gets a fresh network and random state, so that it cannot disturb training. With
    `is_local`, the functions do not travel, and may also use the files beside them. Raises
    `UserCodeError` if a function fails, or returns other than real numbers in one shape.
    """
    examples = task.examples(condition)
    measured = {}
    for pointer in functions:
        code = Code(pointer, condition.files, is_local)
        function = code.fetch()
        values: list[np.ndarray] = []
        for seed in checkpoint.seeds.tolist():
            sets = logged_sets.whole_sets(condition, seed)
            network = restore_network(condition, checkpoint, seed)
            data = Data(
                train=torch.from_numpy(examples[sets.train]),
                probe=torch.from_numpy(examples[sets.probe]),
                test=torch.from_numpy(examples[sets.test]),
            )
            when = f"for seed {seed} at step {checkpoint.step}"
            with code.running(when), seeding.seeded(seed):
                try:
                    values.append(_as_array(function(network, data)))
                except Exception:
                    # Such code as `svdvals` raises on NaN, and one seed must not end the others.
                    if not has_diverged(restore_network(condition, checkpoint, seed)):
                        raise
                    untrained = initial_network(condition, seed).eval()
                    values.append(np.full_like(_as_array(function(untrained, data)), np.nan))
                check_shape(pointer.name, values[-1].shape, values[0].shape)
        measured[pointer.name] = np.array(values)
    return measured


def _as_array(value: object) -> np.ndarray:
    """Copy a value in float64. A lone number loses its axes, so that it can be a column."""
    plain = np.asarray(_without_tensors(value))
    if not plain.size or plain.dtype.kind not in "biuf":
        raise TypeError("an observable must return one real number, or an array of them")
    if plain.size > MAX_NUMBERS:
        raise ValueError(
            f"an array of {plain.size:,} numbers is over an observable's limit of {MAX_NUMBERS:,}"
        )
    return plain.astype(np.float64).reshape(plain.shape if plain.size > 1 else ())


def _without_tensors(value: object) -> object:
    """Convert tensors, which numpy refuses if they have a gradient or are in bfloat16."""
    if isinstance(value, list | tuple):
        return [_without_tensors(item) for item in value]
    if isinstance(value, Tensor):
        return (value if value.is_complex() else value.double()).numpy(force=True)
    return value
