"""The eager kernels for the causal decoder, which leave out what the answer does not need.

- Up to the first attention, a position depends only on its own token, so it is looked up.
- The *opening*, "a op", depends only on a. It passes through the layers once for each token.
  Without operator signs it is "a" alone.
- The last layer has a query, and a feedforward network, only at the last position.

Activations are [seed, example, position, feature].
"""

import dataclasses
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from model.backends import autograd_kernels, in_groups
from model.backends.stacked import linear, look_up
from model.kernels import Kernels
from model.networks import ACTIVATIONS
from model.update import fused_update
from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings

_KeysAndValues = list[tuple[Tensor, Tensor]]
"""The keys and the values of some positions, for each layer."""

_FEW_KEYS = 6
"""Up to this many keys, attention is faster element by element than as tiny matrix products."""


def build(condition: Condition, device: torch.device) -> Kernels:
    kernels = autograd_kernels.build(
        condition, device, partial(forward, condition.model), update=fused_update
    )
    if device.type == "cpu":  # Each chunk works out the tables again, which outweighs the cache.
        kernels = dataclasses.replace(kernels, chunk_numbers=4 * kernels.chunk_numbers)
    return in_groups.on_a_cpu(kernels, condition, device)


def forward(model: ModelSettings, weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Do what `networks.Decoder` does, for all seeds."""
    seeds, _, operands = inputs.shape
    signs = 2 if model.operator_signs else 1  # The embedding's last rows: any "op", and "=".
    tokens = weights["embedding.weight"].shape[1] - signs
    table = _first_inputs(model, weights, operands)
    opening_length = 2 if model.operator_signs and operands > 1 else 1
    every_token = torch.arange(tokens, device=inputs.device).expand(seeds, -1)[..., None]
    openings = _rows(model, every_token.expand(-1, -1, operands), tokens)[..., :opening_length]
    _, of_openings = _through_layers(model, weights, table, openings)
    first_tokens = inputs[..., 0]
    earlier = [(look_up(k, first_tokens), look_up(v, first_tokens)) for k, v in of_openings]
    rest = _rows(model, inputs, tokens)[..., opening_length:]
    x, _ = _through_layers(model, weights, table, rest, earlier)
    represented = _norm(weights, "norm", x[:, :, -1])
    return linear(weights, "decoder", represented), represented


def _first_inputs(model: ModelSettings, weights: Weights, count: int) -> list[Tensor]:
    """Return the input, query, key and value of the first layer, for every token at each position.

    Each is [seed, row, feature], with the rows that `_rows` names.
    """
    embedding = weights["embedding.weight"]
    position = weights["position"]
    if model.operator_signs:
        operands = embedding[:, None, :-2] + position[:, 0::2, None]
        operators = embedding[:, -2:-1].expand(-1, count - 1, -1)
        signs = torch.cat([operators, embedding[:, -1:]], dim=1) + position[:, 1::2]
    else:
        operands = embedding[:, None, :-1] + position[:, :-1, None]
        signs = embedding[:, -1:] + position[:, -1:]
    x = torch.cat([operands.flatten(1, 2), signs], dim=1)
    qkv = linear(weights, "layers.0.qkv", _norm(weights, "layers.0.norm1", x))
    return [x, *(part.contiguous() for part in qkv.chunk(3, dim=-1))]


def _rows(model: ModelSettings, inputs: Tensor, tokens: int) -> Tensor:
    """Return the row of `_first_inputs` for each position of the sequence, along the last axis."""
    count = inputs.shape[-1]
    places = torch.arange(count, device=inputs.device)
    operands = inputs + places * tokens
    signs = (count * tokens + places).expand_as(inputs)
    if model.operator_signs:
        return torch.stack([operands, signs], dim=-1).flatten(2)
    return torch.cat([operands, signs[..., :1]], dim=-1)


def _through_layers(
    model: ModelSettings,
    weights: Weights,
    table: list[Tensor],
    rows: Tensor,
    earlier: _KeysAndValues | None = None,
) -> tuple[Tensor, _KeysAndValues]:
    """Pass some positions through the layers, and return the last one's output.

    It also returns each layer's keys and values. `earlier` holds those of the positions before
    these. Without it these are an opening, whose output is not needed and so not worked out.
    """
    x, q, k, v = (look_up(part, rows) for part in table)
    keys_and_values = []
    width = model.width
    for index in range(model.layers):
        name = f"layers.{index}"
        is_last = index == model.layers - 1
        if index:
            normed = _norm(weights, f"{name}.norm1", x)
            k = linear(weights, f"{name}.qkv", normed, slice(width, 2 * width))
            v = linear(weights, f"{name}.qkv", normed, slice(2 * width, 3 * width))
        keys_and_values.append((k, v))
        if is_last and earlier is None:
            break
        if index:
            asking = normed[:, :, -1:] if is_last else normed
            q = linear(weights, f"{name}.qkv", asking, slice(width))
        if is_last:
            x = x[:, :, -1:]
            q = q[:, :, -1:]
        if earlier:
            earlier_k, earlier_v = earlier[index]
            k = torch.cat([earlier_k, k], dim=2)
            v = torch.cat([earlier_v, v], dim=2)
        x = x + linear(weights, f"{name}.out", _attend(q, k, v, model.heads))
        hidden = linear(weights, f"{name}.linear1", _norm(weights, f"{name}.norm2", x))
        x = x + linear(weights, f"{name}.linear2", ACTIVATIONS[model.activation](hidden))
    return x, keys_and_values


def _attend(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    """Attend causally, where the queries are those of the last positions."""
    seeds_and_examples = q.shape[:2]
    queries = q.shape[2]
    keys = k.shape[2]
    is_seen = q.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    q, k, v = (tensor.flatten(0, 1).unflatten(2, (heads, -1)) for tensor in (q, k, v))
    if keys > _FEW_KEYS:
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        attended = functional.scaled_dot_product_attention(q, k, v, is_seen).transpose(1, 2)
    else:
        scores = (q[:, :, None] * k[:, None]).sum(dim=-1) * q.shape[-1] ** -0.5
        attention = scores.where(is_seen[..., None], -torch.inf).softmax(dim=2)
        attended = (attention[..., None] * v[:, None]).sum(dim=2)
    return attended.flatten(2).unflatten(0, seeds_and_examples)


def _norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    """Apply the LayerNorm of this name, if the network has it."""
    if f"{name}.weight" not in weights:
        return x
    gain = weights[f"{name}.weight"]
    bias = weights[f"{name}.bias"]
    if len(x) == 1:
        return functional.layer_norm(x, x.shape[-1:], gain[0], bias[0])
    shape = (len(x), *[1] * (x.ndim - 2), -1)
    return torch.addcmul(bias.view(shape), functional.layer_norm(x, x.shape[-1:]), gain.view(shape))
