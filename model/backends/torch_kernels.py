"""The transformer's kernels in torch's operations: eager, or on a GPU compiled.

Seeds, tokens and evaluated pairs are dynamic axes and all rates are tensors, so one compilation
serves every prime, fraction and weight decay, however many seeds are still training.
"""

import dataclasses
import os
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from model import device as devices
from model.backends import autograd_kernels, transformer, triton
from model.backends.autograd_kernels import chunk_numbers
from model.backends.losses import is_correct, losses_of
from model.kernels import Kernels, Scores, by_autograd, dynamic, step_arguments
from model.networks import ACTIVATIONS
from model.task import inputs_and_labels
from model.update import update
from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings, TrainingSettings


def eager(condition: Condition, device: torch.device) -> Kernels:
    if condition.training.own_loss:
        return autograd_kernels.build(condition, device, partial(_forward, condition))
    dtype = devices.set_precision(condition.training.precision, device, condition)
    return eager_in_type(condition, dtype, device)


def eager_in_type(condition: Condition, dtype: torch.dtype, device: torch.device) -> Kernels:
    """Return eager kernels whose matmuls take `dtype`, without changing torch's own settings."""
    arguments = (condition.model, condition.training, dtype)
    return Kernels(
        backend="eager",
        precision=devices.precision_in_force(dtype, device),
        step=partial(_step, *arguments),
        prepare=partial(_prepare_table, dtype),
        evaluate=partial(_evaluate, *arguments),
        chunk_numbers=chunk_numbers(device),
    )


def _forward(condition: Condition, weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
    dtype = weights["position"].dtype
    blocks = TorchBlocks(
        condition.model, condition.training, dtype, weights, token_table(weights, dtype)
    )
    batch = functional.pad(inputs, (0, 1))  # Blocks expect a last column of labels.
    pooled = blocks.pool(transformer.encode(blocks, condition.model, batch))
    return blocks.decode(pooled), pooled


def compiled(condition: Condition, device: torch.device) -> Kernels:
    plain = eager(condition, device)
    torch._dynamo.config.recompile_limit = 1_000  # Each variant of the model counts as one.
    # The compiler advises TF32 wherever it is off, but the precision is the sweep's to choose.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    compiler = partial(torch.compile, fullgraph=True, dynamic=False)
    return dataclasses.replace(
        plain, backend="compiled", step=compiler(plain.step), evaluate=compiler(plain.evaluate)
    )


def compiler_lacks(device: torch.device) -> str:
    """Say what `torch.compile` is missing here, with the cure, or return "" if nothing is."""
    if torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "the environment turns torch.compile off"
    return triton.lacks(device)  # torch's compiler writes Triton.


def _prepare_table(dtype: torch.dtype, weights: Weights) -> Tensor:
    return dynamic(token_table(weights, dtype), 0, 2)


def gradients(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    weights: Weights,
    batch: Tensor,
) -> Weights:
    def total_loss(weights: Weights) -> Tensor:
        blocks = TorchBlocks(model, training, dtype, weights, token_table(weights, dtype))
        return transformer.total_loss(blocks, model, batch)

    if torch.compiler.is_compiling():
        return torch.func.grad(total_loss)(weights)
    return by_autograd(total_loss, weights)


def _step(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    weights: Weights,
    *arguments: Any,
) -> Tensor:
    state, batch, rates = step_arguments(training, arguments)
    return update(
        training, weights, state, gradients(model, training, dtype, weights, batch), rates
    )


def _evaluate(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    weights: Weights,
    table: Tensor,
    rows: Tensor,
) -> Scores:
    batch = rows.expand(table.shape[0], -1, -1)
    return transformer.scores(TorchBlocks(model, training, dtype, weights, table), model, batch)


def token_table(weights: Weights, dtype: torch.dtype) -> Tensor:
    """Return every token's input and its first query, key and value, as [S, 2, tokens, 4d].

    Nothing before the first attention depends on the other token, so these rows serve any batch.
    """
    x = weights["embedding.weight"][:, None] + weights["position"][:, :, None]
    qkv = _linear(
        weights, "layers.0.self_attn.in_proj_", _norm(weights, "layers.0.norm1.", x), dtype
    )
    return torch.cat([x, qkv], dim=-1)


@dataclass(frozen=True)
class TorchBlocks:
    """Implements `transformer.Blocks` in torch's operations.

    The residual stream is [S, 2, B, d], with an axis for the two positions. Only the matmuls'
    inputs are cast to `dtype`. `table` is the `token_table` of `weights`.
    """

    model: ModelSettings
    training: TrainingSettings
    dtype: torch.dtype
    weights: Weights
    table: Tensor

    def first_layer(self, batch: Tensor) -> Tensor:
        table = self.table
        pairs, _ = inputs_and_labels(batch)
        seeds = torch.arange(table.shape[0], device=table.device)[:, None, None]
        positions = torch.arange(2, device=table.device)[None, :, None]
        x, q, k, v = (part[seeds, positions, pairs.mT] for part in table.chunk(4, dim=-1))
        key_gap = k[:, :1] - k[:, 1:]
        return self._after_projections("layers.0.", x, q, key_gap, v)

    def layer(self, index: int, x: Tensor) -> Tensor:
        name = f"layers.{index}."
        q, key_gap, v = _projections(self.weights, name, x, self.dtype)
        return self._after_projections(name, x, q, key_gap, v)

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        _, labels = inputs_and_labels(batch)
        return losses_of(self.training, self.decode(self.pool(x)), labels)

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        pooled = self.pool(x)
        _, labels = inputs_and_labels(batch)
        logits = self.decode(pooled)
        return Scores(losses_of(self.training, logits, labels), is_correct(logits, labels), pooled)

    def pool(self, x: Tensor) -> Tensor:
        if self.model.final_norm:
            x = _norm(self.weights, "norm.", x)
        return (x[:, 0] + x[:, 1]) / 2

    def decode(self, pooled: Tensor) -> Tensor:
        """Return the logits [S, B, classes]."""
        return _linear(self.weights, "decoder.", pooled[:, None], self.dtype)[:, 0]

    def _after_projections(
        self, name: str, x: Tensor, q: Tensor, key_gap: Tensor, v: Tensor
    ) -> Tensor:
        """Apply the rest of a layer: attention, and then the feedforward network."""
        weights = self.weights
        dtype = self.dtype
        activation = ACTIVATIONS[self.model.activation]
        attended = _attend(q, key_gap, v, self.model.heads)
        x = x + _linear(weights, name + "self_attn.out_proj.", attended, dtype)
        hidden = activation(
            _linear(weights, name + "linear1.", _norm(weights, name + "norm2.", x), dtype)
        )
        return x + _linear(weights, name + "linear2.", hidden, dtype)


def _attend(q: Tensor, key_gap: Tensor, v: Tensor, heads: int) -> Tensor:
    """Attend over two positions.

    A softmax over two keys is a sigmoid of the query times the key gap, which is the first key less
    the second.
    """
    q, key_gap, v = (tensor.unflatten(-1, (heads, -1)) for tensor in (q, key_gap, v))
    score = (q * key_gap).sum(dim=-1, keepdim=True) * q.shape[-1] ** -0.5
    return (v[:, 1:] + score.sigmoid() * (v[:, :1] - v[:, 1:])).flatten(-2)


def _projections(weights: Weights, layer: str, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Return the query, the key gap and the value.

    The gap is linear in the normed input, so it takes one product, and no bias.
    """
    normed = _norm(weights, layer + "norm1.", x)
    wq, wk, wv = weights[layer + "self_attn.in_proj_weight"].chunk(3, dim=-1)
    bq, _, bv = weights[layer + "self_attn.in_proj_bias"][:, None, None].chunk(3, dim=-1)
    gap = _product(normed[:, :1] - normed[:, 1:], wk, dtype)
    return [_product(normed, wq, dtype) + bq, gap, _product(normed, wv, dtype) + bv]


def _linear(weights: Weights, name: str, x: Tensor, dtype: torch.dtype) -> Tensor:
    return _product(x, weights[name + "weight"], dtype) + weights[name + "bias"][:, None, None]


def _product(x: Tensor, matrix: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.bmm(x.flatten(1, 2).to(dtype), matrix.to(dtype)).unflatten(1, x.shape[1:3])


def _norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    normalised = functional.layer_norm(x, x.shape[-1:])
    return (
        normalised * weights[name + "weight"][:, None, None] + weights[name + "bias"][:, None, None]
    )
