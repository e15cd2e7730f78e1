"""The interface between the trainer and a backend, and what every backend needs to implement it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import Precision, TrainingSettings

GPU_CHUNK_NUMBERS = 2**22
"""A value of `Kernels.chunk_numbers` that is large enough to keep a GPU busy."""

OptimiserState = dict[str, Weights]
"""The optimiser's tensors, by the name of their slot and then by the name of their weight."""


class Scores(NamedTuple):
    """What a log needs to know of each seed on each example."""

    losses: Tensor
    """[seed, example]: the loss."""
    correct: Tensor
    """[seed, example]: whether the label is strictly ahead, so that no other class is as high."""
    pooled: Tensor
    """[seed, example, feature]: the representations that the last layer reads."""


@dataclass(frozen=True)
class Kernels:
    """One backend's functions for training and evaluating an ensemble.

    The ensemble calls `step` once for each training step. For each log, `evaluation.measure` calls
    `prepare` once, and then `evaluate` on each chunk of the examples. The ensemble owns the weights
    and the optimiser's state, so a checkpoint is the same for every backend.
    """

    backend: str
    precision: Precision
    """The precision in force, which may not be the one that was asked for."""
    step: Callable[..., Tensor]
    """`step(weights, *slots, batch, rates)` updates the weights and the optimiser's slots in place,
    and returns each seed's gradient norm. The slots come in the order of `optimiser_slots`, and
    `rates` holds the values of `update.rates_at`."""
    prepare: Callable[[Weights], Any]
    """`prepare(weights)` works out whatever `evaluate` needs that depends on the weights alone."""
    evaluate: Callable[[Weights, Any, Tensor], Scores]
    """`evaluate(weights, prepared, rows)` scores some examples, the same for every seed."""
    chunk_numbers: int
    """The size of a log's chunks, as the count of numbers in one seed's widest activation."""
    replayed: bool = False
    """Whether steps are replayed as a CUDA graph."""
    repeatable: bool = False
    """Whether the backend promises the same bits in every run, even on a GPU."""
    takes_a_lone_seed: bool = False
    """Whether a seed rounds alone as it does beside others. If not, it is carried twice."""
    rebuild: Callable[[], "Kernels"] | None = None
    """A function that can be pickled, and returns the same kernels in another process. The
    backends of a CPU have it."""


def step_arguments(
    training: TrainingSettings, arguments: tuple[Any, ...]
) -> tuple[OptimiserState, Tensor, Tensor]:
    """Split what `Kernels.step` takes after the weights into the state, the batch and the rates."""
    *slots, batch, rates = arguments
    return dict(zip(training.optimiser_slots, slots, strict=True)), batch, rates


def dynamic(tensor: Tensor, *axes: int) -> Tensor:
    """Tell torch's compiler not to specialise on these axes. Each must be longer than 1."""
    if "torch._dynamo" in sys.modules:  # It takes seconds to load, which only compiling is worth.
        torch._dynamo.maybe_mark_dynamic(tensor, list(axes))
    return tensor


def by_autograd(total_loss: Callable[[Weights], Tensor], weights: Weights) -> Weights:
    """Return the gradient of `total_loss` at `weights`, in kernels that are not compiled."""
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    # On one thread, the backward pass is captured into a CUDA graph like any other launch.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        grads = torch.autograd.grad(total_loss(leaves), list(leaves.values()), allow_unused=True)
    # As in torch's optimisers, a weight that the loss does not use is left alone.
    return {name: grad for name, grad in zip(leaves, grads, strict=True) if grad is not None}


def can_be_sped_up(condition: Condition, backend: str) -> bool:
    """Tell whether a GPU's `backend` implements this network, and nothing needs the eager one."""
    training = condition.training
    needs_eager = condition.is_plain or training.own_loss or training.precision == "fp64"
    return backend in condition.model.architecture.fast_backends and not needs_eager
