"""What training produces, as arrays in memory: every seed's logs, and checkpoints."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from observables.experiment.condition import Condition
from observables.experiment.entry import Keep

WEIGHTS = "weights/"
"""The prefix of a weight's name in a checkpoint."""

OWN_OPTIMISER = "own_optimiser"
"""The name in a checkpoint of the bytes that hold the state of a user's optimiser."""


class SeedState(IntEnum):
    """Whether a seed has ended, and why. A completed seed has reached `max_steps`."""

    UNFINISHED = 0
    COMPLETED = 1
    STOPPED_EARLY = 2
    DIVERGED = 3
    FAILED_START = 4
    """Its first stage did not generalise, so it ended at its first log."""

    def keeps_optimiser(self, keep: Keep) -> bool:
        """Tell whether a seed in this state is saved with the optimiser's state, to train on."""
        return self == SeedState.UNFINISHED or (self == SeedState.COMPLETED and keep == "all")


@dataclass
class Trajectories:
    """The logs of all the seeds of one condition.

    In every array row k is seed k, and the entries past a seed's last log are NaN.

    Attributes:
        condition: The condition that was trained.
        values: An array [seed, log] for each observable, built in or the user's own, and under
            "spectrum" an array [seed, log, width], whose width is 0 if the spectrum is off.
        logs: How many logs each seed has.
        state: For each seed, 0 if it is unfinished, 1 if it reached `max_steps`, 2 if it stopped
            early, 3 if it diverged, and 4 if the first stage of its start did not generalise.
    """

    condition: Condition
    values: dict[str, np.ndarray]
    logs: np.ndarray
    state: np.ndarray

    @classmethod
    def empty(cls, condition: Condition, seeds: int) -> "Trajectories":
        """Return the trajectories of `seeds` seeds of `condition` that have no logs yet."""
        shape = (seeds, condition.training.logs)
        values = {name: np.full(shape, np.nan) for name in condition.scalars}
        values["spectrum"] = np.full((*shape, condition.spectrum_length), np.nan, dtype=np.float32)
        return cls(condition, values, np.zeros(seeds, np.int64), np.zeros(seeds, np.int8))

    @property
    def steps(self) -> np.ndarray:
        """The training step of each log."""
        training = self.condition.training
        return np.minimum(np.arange(1, training.logs + 1) * training.log_every, training.max_steps)

    def of_seed(self, seed: int) -> dict[str, np.ndarray]:
        """Return one seed's logs, without the padding.

        Args:
            seed: The seed's number, from 0.

        Returns:
            An array over the seed's logs for each name in `values`, and for "step".

        Raises:
            IndexError: If there is no such seed.
        """
        logs = self.logs[seed]
        values = {name: array[seed, :logs] for name, array in self.values.items()}
        return {"step": self.steps[:logs]} | values

    def grown(self, seeds: int) -> "Trajectories":
        """Return these trajectories, with empty rows added if they have fewer than `seeds`."""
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
    """Return the share of the training of `seeds` seeds that is done. An ended seed is all done."""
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
    """The arrays by name: `weights/NAME` and, with the optimiser's state, `SLOT/NAME` for each of
    the optimiser's slots, `grad_norm`, and for a generalised start `start_accuracy`. A user's
    optimiser has `own_optimiser` in place of slots."""

    @property
    def weights(self) -> dict[str, np.ndarray]:
        arrays = self.weights_only().arrays
        return {name.removeprefix(WEIGHTS): array for name, array in arrays.items()}

    @property
    def has_optimiser(self) -> bool:
        return not all(name.startswith(WEIGHTS) for name in self.arrays)

    def resumes(self, seed: int) -> bool:
        """Tell whether this seed can train on from here."""
        return self.has_optimiser and seed in self.seeds

    def weights_only(self) -> "Checkpoint":
        weights = {name: array for name, array in self.arrays.items() if name.startswith(WEIGHTS)}
        return Checkpoint(self.step, self.seeds, weights)

    def only(self, seeds: Collection[int]) -> "Checkpoint":
        """Return the part of this checkpoint that holds these seeds."""
        chosen = np.isin(self.seeds, list(seeds))
        if chosen.all():
            return self
        arrays = {name: array[chosen] for name, array in self.arrays.items()}
        return Checkpoint(self.step, self.seeds[chosen], arrays)

    def without(self, seeds: Collection[int]) -> "Checkpoint":
        return self.only(set(self.seeds.tolist()).difference(seeds))
