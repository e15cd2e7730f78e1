"""Reading the user's Python files that a sweep file names, and trying them before any launch.

Only a submission runs this. Tasks and reports use the copies that it stores in the root.
"""

import dataclasses
import posixpath
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from hpc.sweeps import travelling_files
from model.own import tasks, unlisted, workspace
from model.own.user_code import Code
from observables.experiment import held_files
from observables.experiment.condition import Condition, OwnTask
from observables.experiment.pointers import Pointer, is_pointer
from observables.store import layout
from observables.support.errors import UserError

S = TypeVar("S")
T = TypeVar("T")

MAX_BYTES = 1_000_000


class OwnCode:
    """The user's code for one sweep file. It reads each file once, and makes each trial once."""

    def __init__(self, sweep_file: Path, files: Sequence[str] = ()) -> None:
        """Read the `files` that travel with the code. All paths are relative to the sweep file."""
        self._sweep_file = sweep_file
        self._folder = sweep_file.parent
        self._files = travelling_files.hold(sweep_file, files)
        self._digests: dict[str, str] = {}
        self._tasks: dict[tuple[str, int], OwnTask] = {}
        self._findings: dict[tuple[object, ...], Any] = {}

    def pin(self, text: str) -> Pointer:
        """Read the file of FILE.py:NAME, and return a pointer that holds the file's digest."""
        pointer = Pointer.parse(text)
        file = posixpath.normpath(pointer.file)
        if file not in self._digests:
            path = layout.source_file(self._sweep_file, file)
            if not path.is_file():
                raise UserError(f"{text}: there is no file {path}")
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is over the limit of 1 MB")
            self._digests[file] = held_files.hold(path.read_bytes())
        return Pointer(file, pointer.name, self._digests[file])

    def task(self, operation: str, size: int) -> OwnTask | None:
        """Run the user's function for a learning task at one size. None for a built-in one."""
        if not is_pointer(operation):
            return None
        if (operation, size) not in self._tasks:
            code = Code(self.pin(operation), self._files, is_task=True)
            with self._as_a_task(), unlisted.forgetting_imports():
                self._tasks[operation, size] = tasks.run(code, size)
        return self._tasks[operation, size]

    def measured(self, condition: Condition) -> Condition:
        """Return the condition with the sweep's `files`, and the sizes of a user's network.

        Raises `UserError` if that network cannot be built and run.
        """
        if self._files:
            condition = dataclasses.replace(condition, files=self._files)
        if not condition.model.own_class:
            return condition
        from model.own.trials import of_network  # It loads torch.

        sizes = (condition.tokens, condition.inputs, condition.classes, condition.labels)
        built = (
            condition.model,
            *sizes,
            condition.is_regression,
            condition.observables.spectrum,
            condition.training.precision,
        )
        network = self._once(of_network.measure, condition, built)
        return dataclasses.replace(condition, network=network)

    def try_out(self, condition: Condition) -> None:
        """Try a `measured` condition's own code on a CPU, and raise `UserError` if it fails."""
        if not condition.pointers:
            return
        from model.own.trials import of_network, of_training

        model = condition.model
        training = condition.training
        network = (model.kind, model.options, condition.is_plain, training.precision)
        task = (condition.operation, network)
        is_scheduled = training.schedule != "constant" or training.warmup_steps > 1
        trials = (
            (of_training.check_schedule, training.own_schedule, training.max_steps),
            (of_training.check_loss, training.own_loss, task),
            (of_network.check, model.own_class, task),
            (of_training.check_optimiser, training.own_optimiser, (task, training.options)),
            (of_training.check_has_rates, is_scheduled and training.own_optimiser, task),
        )
        for trial, code, circumstances in trials:
            if code:
                self._once(trial, condition, code, circumstances)

    def host_seconds(self, condition: Condition) -> float:
        """Return `Entry.host_seconds`, and raise `UserError` if a user's observable fails."""
        seconds = self._observables_seconds(condition)
        if condition.is_plain:
            from model.own.trials import host_time

            seconds += self._once(host_time.of_a_step, condition, _learning(condition))
        return seconds

    def core_seconds(self, condition: Condition) -> float:
        """Return `Entry.core_seconds`. Conditions whose batches are nearly equal share a timing."""
        if not condition.is_plain:
            return 0
        from model.own.trials import host_time

        timed = host_time.affordable(condition)
        circumstances = (_learning(condition), condition.p, timed.batch, timed.observables)
        step, log = self._once(host_time.of_a_plain_loop, timed, *circumstances)
        step *= condition.batch / timed.batch
        log *= condition.logged_examples / timed.logged_examples
        return step + log / condition.training.log_every + self._observables_seconds(condition)

    def _observables_seconds(self, condition: Condition) -> float:
        """Return a step's share of the time that a user's observables take on one seed."""
        if not (custom := condition.observables.custom):
            return 0
        from model.own.trials import host_time

        # At each size they take another time, and may open another file.
        network = (condition.operation, condition.model, condition.training.precision)
        per_log = self._once(host_time.of_observables, condition, network, custom, condition.p)
        return per_log / condition.training.log_every

    def gpu_obstacle(self, condition: Condition) -> str:
        """Say where a tried condition's own code would fail on every GPU, or return ""."""
        if not condition.pointers:
            return ""
        from model.own.trials import on_a_gpu

        code = (condition.model, condition.training.loss, condition.training.optimiser)
        return self._once(on_a_gpu.obstacle, condition, code, condition.operation)

    def check_can_go_without_dropout(self, kind: str) -> None:
        """Raise `UserError` if `dropout = 0` would leave a user's class at its own default rate."""
        if is_pointer(kind):
            from model.own import classes

            code = Code(Pointer.parse(kind), self._files)
            self._once(classes.check_default_dropout, code, kind)

    def _once(self, trial: Callable[[S], T], subject: S, *circumstances: object) -> T:
        """Return what a trial finds, or what it found before in the same circumstances."""
        key = (trial, *circumstances)
        if key not in self._findings:
            with self._as_a_task():
                self._findings[key] = trial(subject)
        return self._findings[key]

    def _as_a_task(self) -> AbstractContextManager[None]:
        """Hide the modules in the user's folders, and refuse all else that is in no key."""
        unlisted.refuse_from_now_on()
        of_code = [(self._folder / file).parent for file in self._digests]
        return workspace.away_from([Path(), self._folder, *of_code])


def _learning(condition: Condition) -> tuple[object, ...]:
    """Return what decides the work of a plain loop's step, apart from the size and the batch."""
    training = condition.training
    return (
        condition.operation,
        condition.model,
        training.precision,
        training.loss,
        training.optimiser,
        training.options,
    )
