"""The C++ backend, which trains the transformer on any CPU, in fp32 or bf16.

Its kernels take a block of pairs through the whole network while it is in the cache, which torch
cannot. `library` compiles them, and `calls` hands them torch's tensors.
"""

from functools import partial

import torch

from model.backends import autograd_kernels
from model.backends.cpp import calls, library
from model.backends.cpp.library import Library
from model.kernels import Kernels
from model.update import update
from observables.experiment.condition import Condition

_CHUNK_NUMBERS = 2**21


def serves(condition: Condition, device: torch.device) -> bool:
    return device.type == "cpu" and condition.suits_cpp


def build(condition: Condition, device: torch.device) -> Kernels:
    """Compile the kernels for this processor."""
    in_bf16 = condition.training.precision == "bf16"
    return kernels_of(condition, library.compiled(condition.model, library.native_target(in_bf16)))


def kernels_of(condition: Condition, compiled: Library) -> Kernels:
    """Return the kernels in a library that was compiled for this condition's model."""
    if condition.training.optimiser == "adamw":
        step = partial(calls.adamw_step, compiled, condition)
    else:
        gradients = partial(calls.gradients, compiled, condition)
        step = partial(autograd_kernels.step, condition.training, gradients, update)
    return Kernels(
        backend="cpp",
        precision="bf16" if condition.training.precision == "bf16" else "fp32",
        step=step,
        prepare=partial(calls.tabulate, compiled, condition),
        evaluate=partial(calls.evaluate, compiled, condition),
        chunk_numbers=_CHUNK_NUMBERS,
        takes_a_lone_seed=True,
        rebuild=partial(kernels_of, condition, compiled),
    )
