"""The paper's transformer for all seeds at once, as a chain of blocks that a backend supplies.

In shapes, S counts seeds, B counts examples and d is the width. A batch is rows (a, b, label) of
shape [S, B, 3].
"""

from typing import Protocol

from torch import Tensor

from model.kernels import Scores
from observables.experiment.settings import ModelSettings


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
