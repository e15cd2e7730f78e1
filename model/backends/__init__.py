"""The ways to run a step and a log, fastest first. `choice` picks one, and `self_check` vets it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from model.backends import any_module, cpp, quadratic, toolchain, torch_kernels, triton
from model.kernels import Kernels
from observables.condition import Condition


@dataclass(frozen=True)
class Backend:
    name: str
    serves: Callable[[Condition, torch.device], bool]
    """Whether it is meant for this model, precision and device."""
    build: Callable[[Condition, torch.device], Kernels]
    lacks: Callable[[torch.device], str]
    """What this machine is missing for it, with the cure. Empty if nothing is."""
    absence: str
    """Completes "running ..." in the warning that it is not used."""


def _eager(condition: Condition, device: torch.device) -> Kernels:
    builders = {"transformer": torch_kernels.eager, "quadratic": quadratic.build}
    return builders.get(condition.model.kind, any_module.build)(condition, device)


TRITON = Backend(
    "triton",
    triton.serves,
    triton.build,
    triton.lacks,
    absence="without the Triton kernels",
)
CPP = Backend(
    "cpp",
    cpp.serves,
    cpp.build,
    lambda device: toolchain.missing_for_cpp(),
    absence="without the C++ kernels",
)
COMPILED = Backend(
    "compiled",
    lambda condition, device: condition.model.is_transformer,
    torch_kernels.compiled,
    torch_kernels.compiler_lacks,
    absence="uncompiled",
)
EAGER = Backend(
    "eager",
    lambda condition, device: True,
    _eager,
    lambda device: "",
    absence="in fp32",
)
BACKENDS = (TRITON, CPP, COMPILED, EAGER)
