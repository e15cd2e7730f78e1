"""Measuring a user's own observables, which are functions of one seed's network and its data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model import logged_sets, task
from model.own.user_code import Code
from model.reference import restore_network
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer
from observables.trajectory import Checkpoint


class Data(NamedTuple):
    """The examples that a user's observable is given, in this seed's split.

    Each row holds an example's inputs and then its label, which is a float if the inputs are.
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
    """Call each function on each of the checkpoint's seeds, and return the values by name.

    Each call gets a fresh network and random state, so that it cannot disturb training. With
    `is_local`, the functions do not travel, and may also use the files beside them. Raises
    `UserCodeError` if a function fails or does not return one number.
    """
    examples = task.examples(condition)
    measured = {}
    for pointer in functions:
        code = Code(pointer, condition.files, is_local)
        function = code.fetch()
        values = []
        for seed in checkpoint.seeds.tolist():
            sets = logged_sets.whole_sets(condition, seed)
            network = restore_network(condition, checkpoint, seed)
            data = Data(
                train=torch.from_numpy(examples[sets.train]),
                probe=torch.from_numpy(examples[sets.probe]),
                test=torch.from_numpy(examples[sets.test]),
            )
            when = f"for seed {seed} at step {checkpoint.step}"
            with code.running(when), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                values.append(_as_number(function(network, data)))
        measured[pointer.name] = np.array(values)
    return measured


def _as_number(value: object) -> float:
    plain = np.asarray(value.detach() if isinstance(value, Tensor) else value)
    if plain.size != 1 or plain.dtype.kind not in "biuf":
        raise TypeError("an observable must return one real number")
    return float(plain.item())
