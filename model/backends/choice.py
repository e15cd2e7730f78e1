"""Choosing the first backend that serves a condition here and passes the self-check.

A trial is the building and checking of one backend. A trial that fails may have corrupted its
process, so no error is caught here. The caller watches each trial, notes which one failed, and asks
again from a new process.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from model import device as devices
from model.backends import BACKENDS, EAGER, TRITON, Backend, self_check, triton
from model.kernels import Kernels
from observables.experiment.condition import Condition
from observables.support.errors import UserError

_VERIFIED: dict[tuple[Backend, Condition, torch.device, bool], Kernels] = {}
"""The kernels that have passed in this process, which later conditions need not check again."""
_IN_A_GRAPH = " in a graph"


def is_replayed(trial: str) -> bool:
    """Tell whether the trial with this name runs its kernels as a CUDA graph."""
    return _IN_A_GRAPH in trial


@dataclass(frozen=True)
class Choice:
    """The kernels that were chosen, with warnings about anything faster that could not be used."""

    kernels: Kernels
    trial: str
    """The name of their trial, under which a later failure of these kernels is noted too."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Chooser:
    """Chooses the backend for one condition on one device."""

    condition: Condition
    device: torch.device
    compile: bool = True
    failures: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The trials that failed in earlier processes, each with its reason."""
    watch: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Takes a trial's name, and returns the context in which that trial runs."""
    seeds: int = 50
    """How many seeds the task trains at once. Checks and timings use no more."""
    passed: Collection[str] = ()
    """Those of `failures` that had passed their self-check, and failed only with this condition."""

    def candidates(self) -> list[Backend]:
        """List the backends that are allowed and serve the condition, fastest first."""
        allowed = list(BACKENDS) if self.compile else [EAGER]
        if not self.compile and triton.is_interpreted():  # The interpreter compiles nothing.
            allowed.insert(0, TRITON)
        return [backend for backend in allowed if backend.serves(self.condition, self.device)]

    def obstacle(self, backend: Backend) -> str:
        """Say why this backend is known not to work here, or return "" if it is worth a trial."""
        return backend.lacks(self.device) or self._failure(self._trial(backend))

    def choose(self, preferred: str = "") -> Choice:
        """Build and check the first candidate with no obstacle, starting with `preferred`.

        If there is none, it falls back on eager torch in fp32, and raises `UserError` if that has
        failed before too.
        """
        asked = self.condition.training.precision
        warnings = []
        if asked == "bf16" and not devices.has_bf16(self.device):
            warnings.append("this device has no bf16 instructions; fp32 would be faster")
        for backend in sorted(self.candidates(), key=lambda backend: backend.name != preferred):
            obstacle = self.obstacle(backend)
            if not obstacle:
                choice = self.take(backend)
                break
            warnings.append(f"running {backend.absence}: {obstacle}")
        else:
            choice = self._last_resort()
        in_force = choice.kernels.precision
        on_a_cpu_as_usual = (asked, in_force, self.device.type) == ("tf32", "fp32", "cpu")
        if in_force != asked and not on_a_cpu_as_usual:
            warnings.append(f"{asked} was asked for, but {in_force} is in force")
        return dataclasses.replace(choice, warnings=(*warnings, *choice.warnings))

    def take(self, backend: Backend) -> Choice:
        """Build this backend and check it. On a GPU, check it again as a replayed CUDA graph."""
        choice = self._try(backend, replayed=False)
        if self.device.type != "cuda" or self.condition.is_plain:
            return choice
        if reason := self._failure(self._trial(backend, replayed=True)):
            return dataclasses.replace(choice, warnings=(f"running without CUDA graphs: {reason}",))
        return self._try(backend, replayed=True)

    def _last_resort(self) -> Choice:
        precision = "fp64" if self.condition.training.precision == "fp64" else "fp32"
        plainest = self.condition.with_settings({"training.precision": precision})
        chooser = dataclasses.replace(self, condition=plainest)
        obstacle = chooser.obstacle(EAGER)
        if not obstacle:
            return chooser.take(EAGER)
        if chooser._trial(EAGER) in self.passed:
            raise UserError(f"the self-check passes, but this condition then fails: {obstacle}")
        own_code = {
            "network": self.condition.model.own_class,
            "loss": self.condition.training.own_loss,
        }
        for part, pointer in own_code.items():  # The self-check runs this code.
            if pointer:
                name = f"{pointer.file}:{pointer.name}"
                raise UserError(f"the {part} {name} fails its self-check: {obstacle}")
        raise UserError(f"this device cannot train correctly: {obstacle}")

    def _try(self, backend: Backend, replayed: bool) -> Choice:
        trial = self._trial(backend, replayed)
        with self.watch(trial):
            kernels = self._verified(backend, replayed)
        devices.set_precision(self.condition.training.precision, self.device, self.condition)
        return Choice(kernels, trial, ())

    def _verified(self, backend: Backend, replayed: bool) -> Kernels:
        stand_in = self_check.stand_in(self.condition)
        key = (backend, stand_in, self.device, replayed)
        if key not in _VERIFIED:
            devices.set_precision(stand_in.training.precision, self.device, stand_in)
            if replayed:
                kernels = dataclasses.replace(self._verified(backend, False), replayed=True)
            else:
                kernels = backend.build(stand_in, self.device)
            seeds = self_check.affordable_seeds(self.condition, self.seeds, self.device)
            self_check.verify(stand_in, kernels, self.device, seeds)
            _VERIFIED[key] = kernels
        return _VERIFIED[key]

    def _trial(self, backend: Backend, replayed: bool = False) -> str:
        """Name a trial. Conditions that run the same kernels get the same name."""
        how = backend.name + _IN_A_GRAPH if replayed else backend.name
        return f"{how} for {self_check.stand_in(self.condition).key}"

    def _failure(self, trial: str) -> str:
        return self.failures.get(trial, "")
