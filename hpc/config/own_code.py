"""Reading the user's Python files that a sweep file names, and trying them before any launch.

Only a submission runs this. Tasks and reports use the copies that it stores in the root.
"""

import dataclasses
import posixpath
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from hpc.config import travelling_files
from model.task import STORED_TYPE, inputs_and_labels
from observables import user_code, workspace
from observables.condition import Condition, OwnNetwork, OwnTask
from observables.settings import MAX_PRIME
from observables.support.errors import UserError
from observables.user_code import Code, Pointer

MAX_BYTES = 1_000_000
MAX_EXAMPLES = MAX_PRIME**2


class OwnCode:
    """The user's code for one sweep file. It reads each file once, and makes each trial once."""

    def __init__(self, folder: Path, files: Sequence[str] = ()) -> None:
        """Read the `files` that travel with the code. All paths are relative to `folder`."""
        self._folder = folder
        self._files = travelling_files.hold(folder, files)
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
            code = Code(self.pin(operation), self._files)
            with self._as_a_task():
                self._tasks[operation, size] = _task(code, size)
        return self._tasks[operation, size]

    def tried(self, condition: Condition) -> Condition:
        """Try the condition's own network and observables on a CPU.

        Returns the condition with the sweep's `files` and the network's measured sizes. Raises
        `UserError` if the code fails.
        """
        if self._files:
            condition = dataclasses.replace(condition, files=self._files)
        pointer, functions = condition.model.own_class, condition.observables.custom
        if not (pointer or functions):
            return condition
        from model.backends import trial_run  # It loads torch.

        if pointer:
            built = (pointer, condition.tokens, condition.classes, condition.model.width)
            if built not in self._networks:
                with self._as_a_task():
                    self._networks[built] = trial_run.measure_network(condition, pointer)
            condition = dataclasses.replace(condition, network=self._networks[built])
        if pointer and self._is_new(pointer, condition.operation):
            with self._as_a_task():
                trial_run.check_batching(condition, pointer)
        # An observable may open another file at each size.
        if functions and self._is_new(
            condition.model.kind, condition.operation, condition.p, functions
        ):
            with self._as_a_task():
                trial_run.check_observables(condition)
        return condition

    def _is_new(self, *trial: object) -> bool:
        is_new = trial not in self._tried
        self._tried.add(trial)
        return is_new

    def _as_a_task(self) -> AbstractContextManager[None]:
        """Hide the modules in the user's folders, which a task will not have."""
        of_code = [(self._folder / file).parent for file in self._digests]
        return workspace.away_from([Path(), self._folder, *of_code])


def _task(code: Code, size: int) -> OwnTask:
    function = code.fetch()
    with code.running(f"at size {size}"):
        rows = _checked(np.asarray(function(size)))
        if not np.array_equal(rows, function(size)):
            raise ValueError("two calls gave different examples; seed its random numbers")
    examples = user_code.hold(rows.astype(STORED_TYPE).tobytes())
    inputs, labels = inputs_and_labels(rows)
    return OwnTask(
        code.pointer.digest, examples, len(rows), int(inputs.max()) + 1, int(labels.max()) + 1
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
