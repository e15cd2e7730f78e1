"""The Triton backend: the transformer as fused kernels, for NVIDIA GPUs from the A100 on.

With TRITON_INTERPRET=1 they run on a CPU instead, slowly, in Triton's interpreter. This file does
not import Triton, which only CUDA builds of torch bring.
"""

import os
from importlib.util import find_spec

import torch

from model.backends import toolchain
from model.backends.triton import tilings
from model.device import compute_capability
from model.kernels import Kernels, can_be_sped_up
from observables.experiment.condition import Condition

COMPILER_ADVICE = (
    ". The ptxas that Triton bundles may have miscompiled a kernel; to try another, set "
    "TRITON_PTXAS_PATH to the ptxas of a newer CUDA toolkit"
)
"""The end of the message that says that these kernels failed the self-check."""


def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def serves(condition: Condition, device: torch.device) -> bool:
    if not _can_be_fused(condition):
        return False
    if is_interpreted():
        return device.type == "cpu"
    if device.type != "cuda":
        return False
    precision = condition.training.precision
    return tilings.fit_a_card(condition.model, precision, compute_capability(device))


def _can_be_fused(condition: Condition) -> bool:
    """Tell whether the kernels implement this network, loss and optimiser."""
    model = condition.model
    return (
        can_be_sped_up(condition, "triton")
        and condition.training.optimiser == "adamw"
        and condition.training.loss != "mean_mse"
        and model.width <= 1_024
        and model.feedforward <= 8_192
        and model.layers <= 8
    )


def lacks(device: torch.device) -> str:
    """Say what Triton is missing here, with the cure, or return "" if nothing is."""
    if find_spec("triton") is None:
        return "Triton is not installed; run `pip install triton`"
    return toolchain.missing_for_triton() if device.type == "cuda" else ""


def build(condition: Condition, device: torch.device) -> Kernels:
    from model.backends.triton import kernels

    precision = condition.training.precision
    if device.type == "cuda":
        return kernels.build(condition, precision, device, compute_capability(device))
    # As with every backend, tf32 on a CPU is fp32.
    return kernels.build(condition, "fp32" if precision == "tf32" else precision, device)
