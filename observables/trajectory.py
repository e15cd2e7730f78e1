"""What training produces, as arrays in memory: every seed's logs, and checkpoints."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from observables.experiment.condition import Condition
from observables.experiment.entry import Keep
from observables.support import amounts
from observables.support.errors import UserError

WEIGHTS = "weights/"
"""The prefix of a weight's name in a checkpoint."""

OWN_OPTIMISER = "own_optimiser"
"""The name in a checkpoint of the bytes that hold the state of a user's optimiser."""

MAX_ARRAY_BYTES = 10**9
"""The most that one observable's arrays may take. Every save writes them again."""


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


@dataclass(frozen=True)
class Measurements:
    """What a function gave on one condition's kept weights, with a row for each seed and step.

    Attributes:
        code: The digest of the function's file.
        seed: Each row's seed.
        step: Each row's step.
        state: How the seed ended, in the row of its final weights, and otherwise 0.
        values: An array [row, ...].
    """

    code: str
    seed: np.ndarray
    step: np.ndarray
    state: np.ndarray
    values: np.ndarray

    @property
    def places(self) -> list[tuple[int, int]]:
        """The seed and the step of each row."""
        return list(zip(self.seed.tolist(), self.step.tolist(), strict=True))

    def take(self, rows: np.ndarray) -> "Measurements":
        return Measurements(
            self.code, self.seed[rows], self.step[rows], self.state[rows], self.values[rows]
        )


def join_measurements(parts: Sequence[Measurements]) -> Measurements:
    """Join one function's rows, in the order of seed and step. Of two alike, the first is kept."""
    whole = Measurements(
        parts[0].code,
        np.concatenate([part.seed for part in parts]),
        np.concatenate([part.step for part in parts]),
        np.concatenate([part.state for part in parts]),
        np.concatenate([part.values for part in parts]),
    )
    _, rows = np.unique(np.column_stack([whole.seed, whole.step]), axis=0, return_index=True)
    return whole.take(rows)


def check_shape(name: str, shape: tuple[int, ...], earlier: tuple[int, ...]) -> None:
    """Raise `UserError` if an observable's value has another shape than its earlier ones."""
    if shape != earlier:
        raise UserError(
            f"{name} returned the shape {shape} after {earlier}. An observable must keep one "
            "shape for all the seeds and steps of a condition, so pad it with NaN"
        )


def check_array_bytes(name: str, size: int) -> None:
    """Raise `UserError` if this is too much for one observable's values."""
    if size > MAX_ARRAY_BYTES:
        raise UserError(
            f"the values of {name} would take {amounts.size(size)}, over the limit of "
            f"{amounts.size(MAX_ARRAY_BYTES)}; return a smaller array, or take fewer steps or seeds"
        )


@dataclass
class Trajectories:
    """The logs of all the seeds of one condition.

    In every array row k is seed k, and the entries past a seed's last log are NaN.

    Attributes:
        condition: The condition that was trained.
        values: An array [seed, log] for each observable, built in or the user's own, and under
            "spectrum" an array [seed, log, width], whose width is 0 if the spectrum is off. An
            observable that returns an array has [seed, log, ...].
        logs: How many logs each seed has.
        state: For each seed, 0 if it is unfinished, 1 if it reached `max_steps`, 2 if it stopped
            early, 3 if it diverged, and 4 if the first stage of its start did not generalise.
        measured: What `hpc.measure` worked out, by name. Each has the arrays `seed`, `step` and
            `values`, with a row for each measurement, even at a step without a log, such as 0.
    """

    condition: Condition
    values: dict[str, np.ndarray]
    logs: np.ndarray
    state: np.ndarray
    measured: dict[str, Measurements] = field(default_factory=dict)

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

    def make_room(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return the array into which to write an observable's values of this shape.

        A condition does not record shapes, so its first log sets them. Raises `UserError` if a
        later one differs, or if the array would be too large.
        """
        array = self.values[name]
        if shape != array.shape[2:] and not self.logs.any():
            whole = (*array.shape[:2], *shape)
            check_array_bytes(name, array.itemsize * math.prod(whole))
            array = np.full(whole, np.nan)
            self.values[name] = array
        check_shape(name, shape, array.shape[2:])
        return array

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
