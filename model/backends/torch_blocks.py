"""The transformer's blocks in torch's operations."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from model.backends.losses import is_correct, losses_of
from model.network import Scores, Weights
from model.networks import ACTIVATIONS
from model.task import inputs_and_labels
from observables.experiment.settings import ModelSettings, TrainingSettings


def token_table(w: Weights, dtype: torch.dtype) -> Tensor:
    """Return every token's input and its first query, key and value, as [S, 2, tokens, 4d].

    Nothing before the first attention depends on the other token, so these rows serve any batch.
    """
    x = w["embedding.weight"][:, None] + w["position"][:, :, None]
    qkv = _linear(w, "layers.0.self_attn.in_proj_", _norm(w, "layers.0.norm1.", x), dtype)
    return torch.cat([x, qkv], dim=-1)


@dataclass(frozen=True)
class TorchBlocks:
    """Implements `network.Blocks` in torch's operations.

    The residual stream is [S, 2, B, d], with an axis for the two positions. Only the matmuls'
    inputs are cast to `dtype`. `table` is the `token_table` of `w`.
    """

    model: ModelSettings
    training: TrainingSettings
    dtype: torch.dtype
    w: Weights
    table: Tensor

    def first_layer(self, batch: Tensor) -> Tensor:
        table, (pairs, _) = self.table, inputs_and_labels(batch)
        seeds = torch.arange(table.shape[0], device=table.device)[:, None, None]
        positions = torch.arange(2, device=table.device)[None, :, None]
        x, q, k, v = (part[seeds, positions, pairs.mT] for part in table.chunk(4, dim=-1))
        return self._after_projections("layers.0.", x, q, k[:, :1] - k[:, 1:], v)

    def layer(self, index: int, x: Tensor) -> Tensor:
        name = f"layers.{index}."
        return self._after_projections(name, x, *_projections(self.w, name, x, self.dtype))

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        _, labels = inputs_and_labels(batch)
        return losses_of(self.training, self.decode(self.pool(x)), labels)

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        pooled, (_, labels) = self.pool(x), inputs_and_labels(batch)
        logits = self.decode(pooled)
        return Scores(losses_of(self.training, logits, labels), is_correct(logits, labels), pooled)

    def pool(self, x: Tensor) -> Tensor:
        if self.model.final_norm:
            x = _norm(self.w, "norm.", x)
        return (x[:, 0] + x[:, 1]) / 2

    def decode(self, pooled: Tensor) -> Tensor:
        """Return the logits [S, B, classes]."""
        return _linear(self.w, "decoder.", pooled[:, None], self.dtype)[:, 0]

    def _after_projections(
        self, name: str, x: Tensor, q: Tensor, key_gap: Tensor, v: Tensor
    ) -> Tensor:
        """Apply the rest of a layer: attention, and then the feedforward network."""
        w, dtype = self.w, self.dtype
        activation = ACTIVATIONS[self.model.activation]
        attended = _attend(q, key_gap, v, self.model.heads)
        x = x + _linear(w, name + "self_attn.out_proj.", attended, dtype)
        hidden = activation(_linear(w, name + "linear1.", _norm(w, name + "norm2.", x), dtype))
        return x + _linear(w, name + "linear2.", hidden, dtype)


def _attend(q: Tensor, key_gap: Tensor, v: Tensor, heads: int) -> Tensor:
    """Attend over two positions.

    A softmax over two keys is a sigmoid of the query times the key gap, which is the first key less
    the second.
    """
    q, key_gap, v = (x.unflatten(-1, (heads, -1)) for x in (q, key_gap, v))
    score = (q * key_gap).sum(dim=-1, keepdim=True) * q.shape[-1] ** -0.5
    return (v[:, 1:] + score.sigmoid() * (v[:, :1] - v[:, 1:])).flatten(-2)


def _projections(w: Weights, layer: str, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Return the query, the key gap and the value.

    The gap is linear in the normed input, so it takes one product, and no bias.
    """
    h = _norm(w, layer + "norm1.", x)
    wq, wk, wv = w[layer + "self_attn.in_proj_weight"].chunk(3, dim=-1)
    bq, _, bv = w[layer + "self_attn.in_proj_bias"][:, None, None].chunk(3, dim=-1)
    gap = _product(h[:, :1] - h[:, 1:], wk, dtype)
    return [_product(h, wq, dtype) + bq, gap, _product(h, wv, dtype) + bv]


def _linear(w: Weights, name: str, x: Tensor, dtype: torch.dtype) -> Tensor:
    return _product(x, w[name + "weight"], dtype) + w[name + "bias"][:, None, None]


def _product(x: Tensor, matrix: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.bmm(x.flatten(1, 2).to(dtype), matrix.to(dtype)).unflatten(1, x.shape[1:3])


def _norm(w: Weights, name: str, x: Tensor) -> Tensor:
    normalised = functional.layer_norm(x, x.shape[-1:])
    return normalised * w[name + "weight"][:, None, None] + w[name + "bias"][:, None, None]
