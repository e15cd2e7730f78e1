"""Picking the first backend that serves a condition here and passes the self-check.

A backend that fails may have poisoned its process, so nothing is caught here. The caller watches
each trial, notes which one failed, and asks again from a new process.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from model import device as devices
from model.backends import BACKENDS, EAGER, TRITON, Backend, self_check, triton
from model.kernels import Kernels
from observables.condition import Condition
from observables.support.errors import UserError

_VETTED: dict[tuple[Backend, Condition, torch.device, bool], Kernels] = {}
"""The kernels that have passed in this process, which later conditions need not check again."""


@dataclass(frozen=True)
class Choice:
    kernels: Kernels
    trial: str
    """Should the kernels fail later, the failure goes under this name."""
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Chooser:
    condition: Condition
    device: torch.device
    compile: bool = True
    failures: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The trials that failed in earlier processes, each with its reason."""
    watch: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Takes a trial's name, and surrounds whatever may fail in it."""
    seeds: int = 50
    """How many seeds the task trains at once. Checks and timings use no more."""

    def candidates(self) -> list[Backend]:
        allowed = list(BACKENDS) if self.compile else [EAGER]
        if not self.compile and triton.is_interpreted():  # The interpreter compiles nothing.
            allowed.insert(0, TRITON)
        return [backend for backend in allowed if backend.serves(self.condition, self.device)]

    def obstacle(self, backend: Backend) -> str:
        """Why it is no use trying this backend, if that is known."""
        return backend.lacks(self.device) or self._failure(self._trial(backend))

    def choose(self, preferred: str = "") -> Choice:
        """`preferred` names a backend to try first."""
        asked, warnings = self.condition.training.precision, []
        if asked == "bf16" and not devices.has_bf16(self.device):
            warnings.append("this device has no bf16 instructions; fp32 would be many times faster")
        for backend in sorted(self.candidates(), key=lambda each: each.name != preferred):
            if not (obstacle := self.obstacle(backend)):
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
        """Build this backend and vet it: as it is and then, on a card, replayed as a CUDA graph."""
        choice = self._try(backend, replayed=False)
        if self.device.type != "cuda":
            return choice
        if reason := self._failure(self._trial(backend, replayed=True)):
            return dataclasses.replace(choice, warnings=(f"running without CUDA graphs: {reason}",))
        return self._try(backend, replayed=True)

    def _last_resort(self) -> Choice:
        in_fp32 = self.condition.with_settings({"training.precision": "fp32"})
        chooser = dataclasses.replace(self, condition=in_fp32)
        if obstacle := chooser.obstacle(EAGER):
            raise UserError(f"this device cannot train correctly: {obstacle}")
        return chooser.take(EAGER)

    def _try(self, backend: Backend, replayed: bool) -> Choice:
        trial = self._trial(backend, replayed)
        with self.watch(trial):
            kernels = self._vetted(backend, replayed)
        devices.set_precision(self.condition.training.precision, self.device, self.condition)
        return Choice(kernels, trial, ())

    def _vetted(self, backend: Backend, replayed: bool) -> Kernels:
        stand_in = self_check.stand_in(self.condition)
        key = (backend, stand_in, self.device, replayed)
        if key not in _VETTED:
            devices.set_precision(stand_in.training.precision, self.device, stand_in)
            if replayed:
                kernels = dataclasses.replace(self._vetted(backend, False), replayed=True)
            else:
                kernels = backend.build(stand_in, self.device)
            seeds = self_check.affordable_seeds(self.condition, self.seeds, self.device)
            self_check.vet(stand_in, kernels, self.device, seeds)
            _VETTED[key] = kernels
        return _VETTED[key]

    def _trial(self, backend: Backend, replayed: bool = False) -> str:
        """Conditions that run the same kernels share their trials."""
        how = f"{backend.name} in a graph" if replayed else backend.name
        return f"{how} for {self_check.stand_in(self.condition).key}"

    def _failure(self, trial: str) -> str:
        return self.failures.get(trial, "")
