"""The transformer with a leading seed axis on every weight, as a chain of blocks.

A backend supplies the blocks. This module also converts any network's tensors to and from that
stacked form. In shapes, S counts seeds, B counts examples and d is the width. The transformer's
batch is rows (a, b, label) of shape [S, B, 3].
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from observables.experiment.architectures import TRANSFORMER, Architecture
from observables.experiment.settings import ModelSettings

Weights = dict[str, Tensor]
"""Tensors by the names that `reference.tensors_of` gives them, each with a first axis of seeds."""


class Scores(NamedTuple):
    """What a log needs to know of each seed on each example."""

    losses: Tensor
    """[S, B]: each example's loss."""
    correct: Tensor
    """[S, B]: whether the label is strictly ahead, so that no other class scores as high."""
    pooled: Tensor
    """[S, B, d]: the representations that the decoder reads."""


class Blocks(Protocol):
    """The transformer's parts at one set of weights, as a backend implements them.

    A pass calls `first_layer`, then `layer` for each later layer in order, and then `losses` in a
    step or `scores` in a log. The residual stream `x` goes from each to the next, in whatever
    layout the backend likes.
    """

    def first_layer(self, batch: Tensor) -> Tensor:
        """Embed the batch and apply layer 0."""

    def layer(self, index: int, x: Tensor) -> Tensor:
        """Apply the layer with this index, which is at least 1."""

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        """Return each example's loss, after the final norm, the pooling and the decoder."""

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        """Do the same as `losses`, but return all that a log needs. It needs no gradient."""


def encode(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Tensor:
    """Return the residual stream after the last layer."""
    x = blocks.first_layer(batch)
    for index in range(1, model.layers):
        x = blocks.layer(index, x)
    return x


def total_loss(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Tensor:
    """Sum the seeds' mean losses. The gradient by a seed's weights is then that of its own loss."""
    return blocks.losses(encode(blocks, model, batch), batch).mean(dim=1).sum()


def scores(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Scores:
    return blocks.scores(encode(blocks, model, batch), batch)


def is_linear_map(name: str, stacked: Tensor) -> bool:
    """Tell whether a stacked weight of the transformer is the matrix of a linear layer."""
    return stacked.ndim == 3 and name not in ("embedding.weight", "position")


def stack(
    networks: Sequence[Mapping[str, Tensor]], architecture: Architecture = TRANSFORMER
) -> Weights:
    """Join several seeds' tensors along a new first axis, in the layout of their kernels."""
    stacked = {name: torch.stack([w[name].detach() for w in networks]) for name in networks[0]}
    transposed = _transposed_names(stacked, architecture)
    return {name: w.mT.contiguous() if name in transposed else w for name, w in stacked.items()}


def unstack(w: Weights, row: int, architecture: Architecture = TRANSFORMER) -> Weights:
    """Return views of one seed's tensors, in the layout of its `nn.Module`."""
    transposed = _transposed_names(w, architecture)
    return {name: x[row].T if name in transposed else x[row] for name, x in w.items()}


def _transposed_names(w: Weights, architecture: Architecture) -> set[str]:
    """Name the linear maps that are held as [S, in, out], which is the faster layout."""
    if not architecture.transposes_linear_maps:
        return set()
    return {name for name, x in w.items() if is_linear_map(name, x)}


def token_axes(name: str) -> tuple[int, ...]:
    """Return the axes of a stacked weight whose length is the number of tokens or classes."""
    return {"embedding.weight": (1,), "decoder.weight": (2,), "decoder.bias": (1,)}.get(name, ())
