"""The eager kernels for the quadratic network.

On a GPU all seeds go through autograd together. On a CPU the gradient is written out, and the seeds
pass one by one, each while it is in the cache. The first layer is a sum of two rows, and its
gradient is a sum of rows for each token, so both are `embedding_bag`.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from model.backends import autograd_kernels
from model.kernels import Kernels
from model.task import inputs_and_labels
from model.update import update
from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import TrainingSettings


def build(condition: Condition, device: torch.device) -> Kernels:
    kernels = autograd_kernels.build(condition, device, forward, _forward_in_a_log)
    if device.type != "cpu" or condition.training.own_loss:
        return kernels
    gradients = _CpuGradients(condition.training)
    step = partial(autograd_kernels.step, condition.training, gradients, update)
    return dataclasses.replace(kernels, step=step)


def _matrices(weights: Weights) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, V and W of the logits W·(U[a] + V[b])²."""
    return weights["first.weight"], weights["second.weight"], weights["decoder.weight"]


def forward(weights: Weights, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Do what `networks.Quadratic` does, for all seeds."""
    u, v, decoder = _matrices(weights)
    seeds = torch.arange(len(pairs), device=pairs.device)[:, None]
    squares = (u[seeds, pairs[..., 0]] + v[seeds, pairs[..., 1]]).square()
    return squares @ decoder.mT, squares


def _forward_in_a_log(weights: Weights, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Do the same as `forward`, but faster, since all seeds have the same pairs."""
    u, v, decoder = _matrices(weights)
    squares = u.index_select(1, pairs[0, :, 0]).add_(v.index_select(1, pairs[0, :, 1])).square_()
    return squares @ decoder.mT, squares


class _Bags(NamedTuple):
    """A batch as the indices that `embedding_bag` needs, with a first axis of seeds.

    They refer to one table, which has U's rows and then V's.
    """

    batch: Tensor
    rows: Tensor
    """The two rows of the table that each pair adds."""
    pairs: Tensor
    """The pairs that use each row, in the order of the rows."""
    starts: Tensor
    """The place in `pairs` at which each row's pairs begin."""


def _sort_into_bags(batch: Tensor, tokens: int) -> _Bags:
    pairs, _ = inputs_and_labels(batch)
    rows = pairs + torch.tensor([0, tokens])
    ordered, places = rows.flatten(1).sort(dim=1, stable=True)
    starts = torch.searchsorted(ordered, torch.arange(2 * tokens).repeat(len(rows), 1))
    return _Bags(batch, rows, places // 2, starts)


class _CpuGradients:
    """The gradients on a CPU. It keeps the indices of its last batch, in case that comes again."""

    def __init__(self, training: TrainingSettings) -> None:
        self._training = training
        self._bags: _Bags | None = None

    def __call__(self, weights: Weights, batch: Tensor) -> Weights:
        u, v, decoders = _matrices(weights)
        if self._bags is None or self._bags.batch is not batch:  # A full batch is sorted once.
            self._bags = _sort_into_bags(batch, u.shape[1])
        bags = self._bags
        tables = torch.cat([u, v], dim=1)
        of_tables = torch.empty_like(tables)
        of_decoders = torch.empty_like(decoders)
        _, labels = inputs_and_labels(batch)
        for seed, (table, decoder) in enumerate(zip(tables, decoders, strict=True)):
            sums = functional.embedding_bag(bags.rows[seed], table, mode="sum")
            squares = sums * sums
            errors = self._errors(decoder @ squares.T, labels[seed, None])
            torch.mm(errors, squares, out=of_decoders[seed])
            # The square's derivative has a factor of 2, which is cheaper to apply to the table.
            halves = torch.mm(errors.T, decoder, out=squares).mul_(sums)
            by_row = functional.embedding_bag(
                bags.pairs[seed], halves, bags.starts[seed], mode="sum"
            )
            torch.mul(by_row, 2, out=of_tables[seed])
        of_u, of_v = of_tables.chunk(2, dim=1)
        return {"first.weight": of_u, "second.weight": of_v, "decoder.weight": of_decoders}

    def _errors(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss's gradient by the logits.

        Both are [class, pair], which is faster.
        """
        classes, pairs = logits.shape
        loss = self._training.loss
        scale = {"cross_entropy": 1, "mse": 2, "mean_mse": 2 / classes}[loss] / pairs
        outputs = logits.softmax(dim=0) if loss == "cross_entropy" else logits
        return outputs.scatter_add_(0, labels, outputs.new_full((1, pairs), -1)).mul_(scale)
