"""The seed-batched network: `Reference`, with a leading seed axis on every weight.

It is a chain of blocks, which a backend supplies. Shapes: S seeds, B pairs, d width. A batch is
rows (a, b, label) of shape [S, B, 3], and the stream `x` between blocks is laid out as they like.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from observables.architectures import TRANSFORMER, Architecture
from observables.settings import ModelSettings

Weights = dict[str, Tensor]


class Scores(NamedTuple):
    losses: Tensor
    """[S, B]."""
    correct: Tensor
    """[S, B]. Correct means strictly ahead: no other class scores as high as the label."""
    pooled: Tensor
    """[S, B, d]: the representations that the decoder reads."""


class Blocks(Protocol):
    """The network's parts, at one set of weights."""

    def first_layer(self, batch: Tensor) -> Tensor:
        """The embedding and layer 0."""

    def layer(self, index: int, x: Tensor) -> Tensor: ...

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        """The final norm, the mean over positions, the decoder and each pair's loss."""

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        """The same for a log, which needs more than the loss, and no gradient."""


def encode(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Tensor:
    x = blocks.first_layer(batch)
    for index in range(1, model.layers):
        x = blocks.layer(index, x)
    return x


def total_loss(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Tensor:
    """The sum of the seeds' mean losses. Its gradient is each seed's own."""
    return blocks.losses(encode(blocks, model, batch), batch).mean(dim=1).sum()


def scores(blocks: Blocks, model: ModelSettings, batch: Tensor) -> Scores:
    return blocks.scores(encode(blocks, model, batch), batch)


def is_linear_map(name: str, stacked: Tensor) -> bool:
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
    """The axes of a weight that run over tokens or classes."""
    return {"embedding.weight": (1,), "decoder.weight": (2,), "decoder.bias": (1,)}.get(name, ())
