"""Reading the user's Python files that a sweep file names, and trying them before any launch.

Only a submission runs this. Tasks and reports use the copies that it stores in the root.
"""

import dataclasses
import posixpath
from pathlib import Path

import numpy as np

from model.task import STORED_TYPE, inputs_and_labels
from observables import user_code
from observables.condition import Condition, OwnNetwork, OwnTask
from observables.settings import MAX_PRIME
from observables.support.errors import UserError
from observables.user_code import Pointer

MAX_BYTES = 1_000_000
MAX_EXAMPLES = MAX_PRIME**2


class OwnCode:
    """The user's code for one sweep file. It reads each file once, and makes each trial once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, str] = {}
        self._tasks: dict[tuple[str, int], OwnTask] = {}
        self._networks: dict[tuple[object, ...], OwnNetwork] = {}
        self._tried: set[tuple[object, ...]] = set()

    def pin(self, text: str) -> Pointer:
        """Read the file of FILE.py:NAME, and return a pointer that holds the file's digest."""
        pointer = Pointer.parse(text)
        if (file := posixpath.normpath(pointer.file)) not in self._digests:
            if not (path := self._folder / file).is_file():
                raise UserError(f"{text}: there is no file {path}")
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is over the limit of 1 MB")
            self._digests[file] = user_code.hold(path.read_bytes())
        return Pointer(file, pointer.name, self._digests[file])

    def task(self, operation: str, size: int) -> OwnTask | None:
        """Run the user's function for a learning task at one size. None for a built-in one."""
        if not user_code.is_pointer(operation):
            return None
        if (operation, size) not in self._tasks:
            self._tasks[operation, size] = _task(self.pin(operation), size)
        return self._tasks[operation, size]

    def tried(self, condition: Condition) -> Condition:
        """Try the condition's own network and observables on a CPU.

        Returns the condition with the network's measured sizes. Raises `UserError` if the code
        fails.
        """
        pointer, functions = condition.model.own_class, condition.observables.custom
        if not (pointer or functions):
            return condition
        from model.backends import trial_run  # It loads torch.

        if pointer:
            built = (pointer, condition.tokens, condition.classes, condition.model.width)
            if built not in self._networks:
                self._networks[built] = trial_run.measure_network(condition, pointer)
            condition = dataclasses.replace(condition, network=self._networks[built])
        if (trial := (condition.model.kind, condition.operation, functions)) not in self._tried:
            self._tried.add(trial)
            if pointer:
                trial_run.check_batching(condition, pointer)
            trial_run.check_observables(condition)
        return condition


def _task(pointer: Pointer, size: int) -> OwnTask:
    if size < 1:
        raise UserError(f"the size {size} must be at least 1")
    function = user_code.fetch(pointer)
    with user_code.blamed(pointer, f"at size {size}"):
        rows = _checked(np.asarray(function(size)))
        if not np.array_equal(rows, function(size)):
            raise ValueError("two calls gave different examples; seed its random numbers")
    examples = user_code.hold(rows.astype(STORED_TYPE).tobytes())
    inputs, labels = inputs_and_labels(rows)
    return OwnTask(
        pointer.digest, examples, len(rows), int(inputs.max()) + 1, int(labels.max()) + 1
    )


def _checked(rows: np.ndarray) -> np.ndarray:
    """Return the rows that a user's function gave, or raise if they are no valid examples."""
    if rows.ndim != 2 or rows.shape[1] != 3 or rows.dtype.kind not in "iu":
        raise TypeError(
            f"it must return integer rows (a, b, label), not {rows.dtype} of shape {rows.shape}"
        )
    if not 4 <= len(rows) <= MAX_EXAMPLES:
        raise ValueError(
            f"its {len(rows):,} examples are outside the limits, 4 to {MAX_EXAMPLES:,}"
        )
    if rows.min() < 0 or rows.max() >= MAX_PRIME:
        raise ValueError(f"tokens and labels must lie between 0 and {MAX_PRIME - 1}")
    inputs, labels = inputs_and_labels(rows)
    if not inputs.any() or not np.ptp(labels):
        raise ValueError("it needs at least two tokens and two labels")
    if repeats := len(rows) - len(np.unique(rows[:, 0].astype(np.int64) * MAX_PRIME + rows[:, 1])):
        raise ValueError(
            f"{repeats} pairs (a, b) are repeats, which could be both trained on and held out"
        )
    return rows
