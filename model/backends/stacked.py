"""Layers for weights that have a first axis of seeds, which the decoder and the MLP share."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from model.weights import Weights


def linear(weights: Weights, name: str, x: Tensor, columns: slice = slice(None)) -> Tensor:
    """Apply a linear map, or some of its outputs, to the last axis of x [seed, ..., feature]."""
    matrix = weights[f"{name}.weight"][..., columns]
    rows = x.flatten(1, -2)
    if f"{name}.bias" in weights:
        bias = weights[f"{name}.bias"][:, None, columns]
        mapped = torch.baddbmm(bias, rows, matrix)
    else:
        mapped = torch.bmm(rows, matrix)
    return mapped.unflatten(1, x.shape[1:-1])


def sum_of_rows(tables: Tensor, rows: Tensor) -> Tensor:
    """Add up one row [seed, example, term] from each of the tables [seed, term, row, feature]."""
    if not tables.is_cpu:
        # Term by term, since all at once would take memory for every term of every example.
        return reduce(torch.add, map(look_up, tables.unbind(1), rows.unbind(2)))
    seeds, terms, length, _ = tables.shape
    firsts = length * torch.arange(seeds * terms).view(seeds, 1, terms)
    bags = (rows + firsts).flatten(0, 1)
    return _SumOfRows.apply(tables.flatten(0, 2), bags).unflatten(0, rows.shape[:2])


class _SumOfRows(torch.autograd.Function):
    """`embedding_bag`, with a gradient that adds up each row's examples in their own order.

    torch's own sorts them unstably, so a seed would round differently beside other seeds.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Tensor) -> Tensor:
        ctx.bags = bags
        ctx.rows = len(table)
        return functional.embedding_bag(bags, table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        ordered, places = ctx.bags.flatten().sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(ctx.rows))
        examples = places // ctx.bags.shape[1]
        return functional.embedding_bag(examples, grad.contiguous(), starts, mode="sum"), None


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """Return rows [seed, ...] of each seed's table [seed, row, ...]."""
    seeds = torch.arange(len(table), device=table.device).view(-1, *[1] * (rows.ndim - 1))
    if not table.is_cpu:
        return table[seeds, rows]
    chosen = table.flatten(0, 1).index_select(0, (rows + seeds * table.shape[1]).flatten())
    return chosen.unflatten(0, rows.shape)
