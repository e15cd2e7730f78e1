"""The seed-batched network: `Reference`, with a leading seed axis on every weight.

Shapes: S seeds, B pairs, p tokens, d width, H heads. Activations are [S, 2, B, d], a block per
position. `dtype` is that of the matmuls; weights and the residual stream keep their own.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from model.gelu import polynomial_gelu
from observables.settings import ModelSettings

Weights = dict[str, Tensor]

_LOOKED_UP = ("embedding.weight", "position")


def stack(networks: Sequence[Mapping[str, Tensor]]) -> Weights:
    """Batch tensors named as in `Reference`. Linear maps become [S, in, out], the faster layout."""
    stacked = {name: torch.stack([w[name].detach() for w in networks]) for name in networks[0]}
    return {
        name: w.mT.contiguous() if w.ndim == 3 and name not in _LOOKED_UP else w
        for name, w in stacked.items()
    }


def token_axes(name: str) -> tuple[int, ...]:
    """The axes of a weight whose length is p."""
    return {"embedding.weight": (1,), "decoder.weight": (2,), "decoder.bias": (1,)}.get(name, ())


def token_table(w: Weights, dtype: torch.dtype) -> Tensor:
    """[S, 2, p, 4d]: the input and the first layer's query, key and value of every token.

    Nothing before the first attention depends on the other token, so these 2p rows serve any batch.
    """
    x = w["embedding.weight"][:, None] + w["position"][:, :, None]
    qkv = _linear(w, "layers.0.self_attn.in_proj_", _norm(w, "layers.0.norm1.", x), dtype)
    return torch.cat([x, qkv], dim=-1)


def represent(
    w: Weights, table: Tensor, pairs: Tensor, model: ModelSettings, dtype: torch.dtype
) -> Tensor:
    """Mean-pooled representations [S, B, d] of pairs [S, B, 2]."""
    seeds = torch.arange(table.shape[0], device=table.device)[:, None, None]
    positions = torch.arange(2, device=table.device)[None, :, None]
    x, q, k, v = (part[seeds, positions, pairs.mT] for part in table.chunk(4, dim=-1))
    key_gap = k[:, :1] - k[:, 1:]
    gelu = polynomial_gelu if table.is_cpu and dtype == torch.bfloat16 else functional.gelu
    activation = gelu if model.activation == "gelu" else functional.relu
    for index in range(model.layers):
        layer = f"layers.{index}."
        if index > 0:
            q, key_gap, v = _projections(w, layer, x, dtype)
        attended = _attend(q, key_gap, v, model.heads)
        x = x + _linear(w, layer + "self_attn.out_proj.", attended, dtype)
        hidden = activation(_linear(w, layer + "linear1.", _norm(w, layer + "norm2.", x), dtype))
        x = x + _linear(w, layer + "linear2.", hidden, dtype)
    if model.final_norm:
        x = _norm(w, "norm.", x)
    return (x[:, 0] + x[:, 1]) / 2


def decode(w: Weights, pooled: Tensor, dtype: torch.dtype) -> Tensor:
    """Logits [S, B, p]."""
    return _linear(w, "decoder.", pooled[:, None], dtype)[:, 0]


def _attend(q: Tensor, key_gap: Tensor, v: Tensor, heads: int) -> Tensor:
    """A softmax over two keys is a sigmoid of the query times the first key less the second."""
    q, key_gap, v = (x.unflatten(-1, (heads, -1)) for x in (q, key_gap, v))
    score = (q * key_gap).sum(dim=-1, keepdim=True) * q.shape[-1] ** -0.5
    return (v[:, 1:] + score.sigmoid() * (v[:, :1] - v[:, 1:])).flatten(-2)


def _projections(w: Weights, layer: str, x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Query, key gap and value. The gap is linear in x, so it takes one product, and no bias."""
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
