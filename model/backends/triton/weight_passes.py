"""The launches that visit many weights at once: rounding, sums of parts, and AdamW."""

from collections import defaultdict
from typing import NamedTuple

import triton
from torch import Tensor

from model.backends.triton import weight_kernels
from model.backends.triton.launch import Launcher
from model.update import decays
from model.weights import Weights, is_linear_map
from observables.experiment.settings import TrainingSettings

_ALIGNMENT = 16  # Triton moves several numbers at once only if a size is a multiple of this.
# In one launch of AdamW. Each is a branch to compile, and CUDA allows only 4 KB of arguments.
_MOST_TENSORS = 16


class Operands(NamedTuple):
    """A linear map's matrix and its transpose, rounded to the precision of the products."""

    plain: Tensor
    transposed: Tensor


def round_matrices(launcher: Launcher, weights: Weights) -> dict[str, Operands]:
    """Make the rounded copies of every linear map, which a step or a log does once."""
    kernel = weight_kernels.round_matrices
    matrices = {name: matrix for name, matrix in weights.items() if is_linear_map(name, matrix)}
    rounded = {}
    tiles = []
    for name, matrix in matrices.items():
        seeds, inputs, outputs = matrix.shape
        padded = outputs
        if name == "decoder.weight":
            padded = triton.cdiv(outputs, _ALIGNMENT) * _ALIGNMENT
        rounded[name] = Operands(
            launcher.empty_operand(seeds, inputs, padded),
            launcher.empty_operand(seeds, outputs, inputs),
        )
        tiles.append(launcher.row_tiles(kernel, inputs) * launcher.unit_tiles(kernel, padded))
    launcher.start_on_tensors(
        kernel,
        tiles,
        seeds,
        matrices=tuple(matrices.values()),
        inputs=tuple(matrix.shape[1] for matrix in matrices.values()),
        outputs=tuple(matrix.shape[2] for matrix in matrices.values()),
        padded_outputs=tuple(copies.plain.shape[2] for copies in rounded.values()),
        operands=tuple(copies.plain for copies in rounded.values()),
        operands_t=tuple(copies.transposed for copies in rounded.values()),
    )
    return rounded


def sum_parts(launcher: Launcher, *parts: Tensor) -> tuple[Tensor, ...]:
    """Sum tensors [S, count, length] over their counts, which alone may differ.

    The order of the sums does not depend on the number of seeds.
    """
    kernel = weight_kernels.sum_parts
    seeds, _, length = parts[0].shape
    totals = tuple(launcher.empty(seeds, length) for _ in parts)
    launcher.start_on_tensors(
        kernel,
        [launcher.unit_tiles(kernel, length)] * len(parts),
        seeds,
        parts=parts,
        sizes=tuple(tensor[0].numel() for tensor in parts),
        length=length,
        totals=totals,
    )
    return totals


def adamw(
    launcher: Launcher,
    training: TrainingSettings,
    grads: Weights,
    rates: Tensor,
    state: tuple[Weights, Weights, Weights] | None = None,
    scales: Tensor | None = None,
) -> Tensor:
    """Update the weights and both moments in `state`, if it is given. Return the gradient norms."""
    kernel = weight_kernels.adamw
    seeds = len(grads["position"])
    sizes = {name: grad[0].numel() for name, grad in grads.items()}
    tiles = {name: launcher.unit_tiles(kernel, size) for name, size in sizes.items()}
    squares = launcher.empty(seeds, sum(tiles.values()), 1)
    weights, first, second = state or (None, None, None)
    first_part = 0
    for names in _groups(training, grads):
        launcher.start_on_tensors(
            kernel,
            [tiles[name] for name in names],
            seeds,
            gradients=_pick(grads, names),
            sizes=tuple(sizes[name] for name in names),
            square_parts=squares,
            first_part=first_part,
            part_count=squares.shape[1],
            weights=_pick(weights, names),
            first_moments=_pick(first, names),
            second_moments=_pick(second, names),
            rates=rates,
            scales=scales,
            decays=decays(training, grads[names[0]]),
            BETA1=training.betas[0],
            BETA2=training.betas[1],
            EPS=training.eps,
        )
        first_part += sum(tiles[name] for name in names)
    (total,) = sum_parts(launcher, squares)
    return total[:, 0].sqrt()


def _groups(training: TrainingSettings, grads: Weights) -> list[list[str]]:
    """Return the names for each launch of AdamW.

    A launch decays all of its weights or none. Sizes that are not aligned go apart, since beside
    aligned ones Triton would have one thread read a number and another overwrite it.
    """
    kinds = defaultdict(list)
    for name, grad in sorted(grads.items()):
        is_aligned = grad[0].numel() % _ALIGNMENT == 0
        kinds[decays(training, grad), is_aligned].append(name)
    return [
        names[start : start + _MOST_TENSORS]
        for names in kinds.values()
        for start in range(0, len(names), _MOST_TENSORS)
    ]


def _pick(tensors: Weights | None, names: list[str]) -> tuple[Tensor, ...] | None:
    return None if tensors is None else tuple(tensors[name] for name in names)
