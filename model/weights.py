"""The weights of several seeds, stacked along a first axis, and their conversion to one seed's."""

from collections.abc import Mapping, Sequence
from functools import reduce

import torch
from torch import Tensor

from observables.experiment.architectures import TRANSFORMER, Architecture

Weights = dict[str, Tensor]
"""Tensors by the names that `reference.tensors_of` gives them, each with a first axis of seeds."""
FIXED = "fixed:"
"""The prefix that marks a buffer or a frozen parameter, which the optimiser leaves alone."""

_TOKEN_AXES = {"embedding.weight": (1,), "decoder.weight": (2,), "decoder.bias": (1,)}


def stack(
    networks: Sequence[Mapping[str, Tensor]], architecture: Architecture = TRANSFORMER
) -> Weights:
    """Join several seeds' tensors along a new first axis, in the layout of their kernels."""
    weights = {}
    for name in networks[0]:
        stacked = torch.stack([tensors[name].detach() for tensors in networks])
        if _is_transposed(name, stacked, architecture):
            stacked = stacked.mT.contiguous()
        weights[name] = stacked
    return weights


def unstack(weights: Weights, row: int, architecture: Architecture = TRANSFORMER) -> Weights:
    """Return views of one seed's tensors, in the layout of its `nn.Module`."""
    return {
        name: stacked[row].T if _is_transposed(name, stacked, architecture) else stacked[row]
        for name, stacked in weights.items()
    }


def _is_transposed(name: str, stacked: Tensor, architecture: Architecture) -> bool:
    """Tell whether this is a linear map that is held as [seed, in, out], which is faster."""
    return architecture.transposes_linear_maps and is_linear_map(name, stacked)


def is_linear_map(name: str, stacked: Tensor) -> bool:
    """Tell whether a stacked weight of the transformer is the matrix of a linear layer."""
    return stacked.ndim == 3 and name not in ("embedding.weight", "position")


def token_axes(name: str) -> tuple[int, ...]:
    """Return the axes of a stacked weight whose length is the number of tokens or classes."""
    return _TOKEN_AXES.get(name, ())


def count_seeds(weights: Weights) -> int:
    return len(next(iter(weights.values())))


def trained(weights: Weights) -> Weights:
    """Return the tensors that the optimiser updates, without buffers and frozen parameters."""
    return {name: tensor for name, tensor in weights.items() if not name.startswith(FIXED)}


def norms(weights: Weights) -> Tensor:
    """Return each seed's Euclidean norm over all its tensors."""
    real = (tensor.abs() if tensor.is_complex() else tensor for tensor in weights.values())
    matrices = (tensor if tensor.ndim > 1 else tensor[:, None] for tensor in real)
    sums_of_squares = (matrix.square().flatten(1).sum(dim=1) for matrix in matrices)
    # Added one by one, because a sum over a stack rounds differently for each place in it.
    return reduce(torch.add, sums_of_squares).sqrt()
