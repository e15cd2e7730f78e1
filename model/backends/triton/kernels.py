"""A step and an evaluation, made of the fused blocks and the AdamW kernel."""

from functools import partial

import torch
from torch import Tensor

from model import network
from model.backends.triton import tilings
from model.backends.triton.blocks import FusedBlocks, token_table
from model.backends.triton.launch import Launcher, Network
from model.backends.triton.weight_passes import Operands, adamw, round_matrices
from model.kernels import GPU_CHUNK_NUMBERS, Kernels, clip_scales
from model.network import Scores, Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import Precision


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
        prepare=partial(_prepare, launcher),
        evaluate=partial(_evaluate, launcher, condition),
        chunk_numbers=GPU_CHUNK_NUMBERS,
        repeatable=True,
    )


def _prepare(launcher: Launcher, w: Weights) -> tuple[dict[str, Operands], Tensor]:
    rounded = round_matrices(launcher, w)
    return rounded, token_table(launcher, w, rounded)


def _evaluate(
    launcher: Launcher,
    condition: Condition,
    w: Weights,
    prepared: tuple[dict[str, Operands], Tensor],
    rows: Tensor,
) -> Scores:
    batch = rows.expand(len(w["position"]), -1, -1)
    return network.scores(FusedBlocks(launcher, w, *prepared), condition.model, batch)


def _gradients(launcher: Launcher, condition: Condition, w: Weights, batch: Tensor) -> Weights:
    """Return the gradients of each seed's mean loss."""
    blocks = FusedBlocks(launcher, w, round_matrices(launcher, w))
    losses = blocks.losses(network.encode(blocks, condition.model, batch), batch)
    return blocks.backward(torch.full_like(losses, 1 / losses.shape[1]))


def _step(
    launcher: Launcher,
    condition: Condition,
    w: Weights,
    first: Weights,
    second: Weights,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    training = condition.training
    grads = _gradients(launcher, condition, w, batch)
    scales = None
    if training.clip_norm:
        scales = clip_scales(training, adamw(launcher, training, grads, rates))
    return adamw(launcher, training, grads, rates, (w, first, second), scales)
