"""The backends, which are the implementations of a step and a log, listed fastest first.

`choice` picks one for a condition, and `self_check` compares it with the reference.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from model.backends import cpp, plain, toolchain, torch_kernels, triton
from model.kernels import Kernels, can_be_sped_up
from observables.experiment.condition import Condition


@dataclass(frozen=True)
class Backend:
    """One implementation of a step and a log.

    `choice.Chooser` first asks `serves`, then `lacks`, and only then calls `build`.
    """

    name: str
    serves: Callable[[Condition, torch.device], bool]
    """Tells whether it implements this condition's network and settings on this device."""
    build: Callable[[Condition, torch.device], Kernels]
    lacks: Callable[[torch.device], str]
    """Says what this machine is missing for it, with the cure. It returns "" if nothing is."""
    absence: str
    """The words that follow "running" in the warning that this backend is not used."""


def _eager(condition: Condition, device: torch.device) -> Kernels:
    batched = condition.model.architecture.eager_kernels
    build = plain.build if condition.is_plain else pkgutil.resolve_name(batched)
    return replace(build(condition, device), rebuild=partial(_eager, condition, device))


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
    lambda condition, device: device.type == "cuda" and can_be_sped_up(condition, "compiled"),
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
