"""A step and an evaluation, made of the fused blocks and the AdamW kernel."""

from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from model import network
from model.backends.triton import tilings, weight_kernels
from model.backends.triton.blocks import FusedBlocks, Operands, round_matrices
from model.backends.triton.launch import Launcher, Network
from model.backends.triton.passes import sum_parts
from model.kernels import GPU_CHUNK_NUMBERS, Kernels, by_autograd, clip_scales, decays
from model.network import Scores, Weights
from observables.condition import Condition
from observables.settings import Precision, TrainingSettings


def build(
    condition: Condition,
    precision: Precision,
    device: torch.device,
    capability: int = tilings.AMPERE,
) -> Kernels:
    """Return the kernels, tiled for a GPU of this compute capability. They compile on first use."""
    launcher = Launcher(Network.of(condition, precision), device, capability)
    return Kernels(
        backend="triton",
        precision=precision,
        step=partial(_step, launcher, condition),
        prepare=partial(round_matrices, launcher),
        evaluate=partial(_evaluate, launcher, condition),
        chunk_numbers=GPU_CHUNK_NUMBERS,
        repeatable=True,
    )


def _evaluate(
    launcher: Launcher, condition: Condition, w: Weights, rounded: dict[str, Operands], rows: Tensor
) -> Scores:
    batch = rows.expand(len(w["position"]), -1, -1)
    return network.scores(FusedBlocks(launcher, w, rounded), condition.model, batch)


def gradients(launcher: Launcher, condition: Condition, w: Weights, batch: Tensor) -> Weights:
    rounded = round_matrices(launcher, w)

    def total_loss(leaves: Weights) -> Tensor:
        return network.total_loss(FusedBlocks(launcher, leaves, rounded), condition.model, batch)

    return by_autograd(total_loss, w)


def _step(
    launcher: Launcher,
    condition: Condition,
    w: Weights,
    first: Weights,
    second: Weights,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    training, grads = condition.training, gradients(launcher, condition, w, batch)
    scales = None
    if training.clip_norm:
        scales = clip_scales(training, _adamw(launcher, training, grads, rates, ({}, {}, {})))
    return _adamw(launcher, training, grads, rates, (w, first, second), scales)


def _adamw(
    launcher: Launcher,
    training: TrainingSettings,
    grads: Weights,
    rates: Tensor,
    state: tuple[Weights, Weights, Weights],
    scales: Tensor | None = None,
) -> Tensor:
    """Update the weights and moments in `state`, if it holds any. Return the gradient norms."""
    kernel, (w, first, second) = weight_kernels.adamw, state
    seeds, (beta1, beta2) = len(grads["position"]), training.betas
    tiles = {name: launcher.unit_tiles(kernel, grad[0].numel()) for name, grad in grads.items()}
    first_parts = dict(zip(tiles, accumulate(tiles.values(), initial=0), strict=False))
    squares = launcher.empty(seeds, sum(tiles.values()), 1)
    for name, grad in grads.items():
        launcher.start(
            kernel,
            (tiles[name], 1, seeds),
            gradient=grad,
            size=grad[0].numel(),
            square_parts=squares,
            first_part=first_parts[name],
            part_count=squares.shape[1],
            weight=w.get(name),
            first_moment=first.get(name),
            second_moment=second.get(name),
            rates=rates,
            scales=scales,
            decays=decays(training, grad),
            BETA1=beta1,
            BETA2=beta2,
            EPS=training.eps,
        )
    return sum_parts(launcher, squares)[:, 0].sqrt()
