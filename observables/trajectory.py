"""What training leaves behind: every seed's logs, and the state needed to go on."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from observables.condition import Condition

SCALARS = (
    "train_loss",
    "train_accuracy",
    "test_loss",
    "test_accuracy",
    "weight_norm",
    "grad_norm",
    "htc",
    "fourier",
)
WEIGHTS = "weights/"

Keep = Literal["all", "weights", "logs"]
"""What a finished seed leaves: with "all", also the optimiser's state if it could go on."""


def scalars_of(condition: Condition) -> tuple[str, ...]:
    return (*SCALARS, *condition.observables.own_functions)


def is_reserved(name: str) -> bool:
    """Whether a user's observable of this name could be taken for one of our arrays or columns."""
    ours = (
        *(*SCALARS, "spectrum", "step", "steps", "seed", "logs", "state", "checkpoints", "power"),
        *("sweep", "variant", "operation", "p", "fraction", "weight_decay", "phase", "complete"),
        *(
            "settings",
            "key",
            "size",
            "control",
            "value",
            "grok_step",
            "fit_step",
            "generalise_step",
        ),
        *("spectral_entropy", "effective_rank", "participation_ratio", "top_mass"),
    )
    return (
        name in ours or name.startswith("htc_") or name.endswith(("_half", "_quarter", "_previous"))
    )


class SeedState(IntEnum):
    UNFINISHED = 0
    COMPLETED = 1
    STOPPED_EARLY = 2
    DIVERGED = 3

    def keeps_optimiser(self, keep: Keep) -> bool:
        """Tell whether a seed in this state is saved with the optimiser's state, to train on."""
        return self == SeedState.UNFINISHED or (self == SeedState.COMPLETED and keep == "all")


@dataclass
class Trajectories:
    """The logs of one condition. Row k is seed k; entries past a seed's last log are NaN.

    `values` maps each name in `SCALARS`, and each of the user's own, to a [seed, log] array, and
    `spectrum` to [seed, log, width].
    """

    condition: Condition
    values: dict[str, np.ndarray]
    logs: np.ndarray
    state: np.ndarray

    @classmethod
    def empty(cls, condition: Condition, seeds: int) -> "Trajectories":
        shape = (seeds, condition.training.logs)
        values = {name: np.full(shape, np.nan) for name in scalars_of(condition)}
        values["spectrum"] = np.full((*shape, condition.features), np.nan, dtype=np.float32)
        return cls(condition, values, np.zeros(seeds, np.int64), np.zeros(seeds, np.int8))

    @property
    def steps(self) -> np.ndarray:
        """The training step of each log."""
        training = self.condition.training
        return np.minimum(np.arange(1, training.logs + 1) * training.log_every, training.max_steps)

    def of_seed(self, seed: int) -> dict[str, np.ndarray]:
        """One seed's logs without the padding, and their `step`."""
        logs = self.logs[seed]
        return {"step": self.steps[:logs]} | {k: v[seed, :logs] for k, v in self.values.items()}

    def grown(self, seeds: int) -> "Trajectories":
        """These trajectories with room for at least `seeds` seeds."""
        if seeds <= len(self.logs):
            return self
        more = (0, seeds - len(self.logs))
        return Trajectories(
            self.condition,
            {name: _padded(old, seeds) for name, old in self.values.items()},
            np.pad(self.logs, more),
            np.pad(self.state, more),
        )


def _padded(values: np.ndarray, seeds: int) -> np.ndarray:
    more = np.full((seeds - len(values), *values.shape[1:]), np.nan, values.dtype)
    return np.concatenate([values, more])


def share_done(condition: Condition, logs: np.ndarray, state: np.ndarray, seeds: int) -> float:
    """The share of `seeds` full trajectories that is behind us. An ended seed counts as whole."""
    shares = np.where(state == SeedState.UNFINISHED, logs / condition.training.logs, 1)
    return float(shares.sum() / seeds)


@dataclass
class Checkpoint:
    """The weights of some seeds at one step and, if they are to go on, the optimiser's state.

    Each array's first axis runs over `seeds`. Batches are a function of seed and step, so there
    is no random state to keep.
    """

    step: int
    seeds: np.ndarray
    arrays: dict[str, np.ndarray]
    """By name, as in `weights/position`."""

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return {name.removeprefix(WEIGHTS): x for name, x in self.weights_only().arrays.items()}

    @property
    def has_optimiser(self) -> bool:
        return not all(name.startswith(WEIGHTS) for name in self.arrays)

    def resumes(self, seed: int) -> bool:
        return self.has_optimiser and seed in self.seeds

    def weights_only(self) -> "Checkpoint":
        weights = {name: x for name, x in self.arrays.items() if name.startswith(WEIGHTS)}
        return Checkpoint(self.step, self.seeds, weights)

    def only(self, seeds: Collection[int]) -> "Checkpoint":
        chosen = np.isin(self.seeds, list(seeds))
        if chosen.all():
            return self
        arrays = {name: x[chosen] for name, x in self.arrays.items()}
        return Checkpoint(self.step, self.seeds[chosen], arrays)

    def without(self, seeds: Collection[int]) -> "Checkpoint":
        return self.only(set(self.seeds.tolist()).difference(seeds))
