"""A step and an evaluation, made of the transformer's blocks as fused kernels, and of AdamW."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from model.backends import transformer
from model.backends.triton import layer_kernels, tilings
from model.backends.triton.launch import Launcher, describe_network
from model.backends.triton.passes import HeadPass, LayerPass, Pass
from model.backends.triton.weight_passes import Operands, adamw, round_matrices, sum_parts
from model.kernels import GPU_CHUNK_NUMBERS, Kernels, Scores
from model.update import clip_scales
from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import Precision

# The kernels' names for the tensors of the embedding, of a layer, and of the head.
_EMBEDDING = {"source": "embedding.weight", "positions": "position"}
_LAYER = {
    "gain1": "norm1.weight",
    "shift1": "norm1.bias",
    "qkv": "self_attn.in_proj_weight",
    "qkv_bias": "self_attn.in_proj_bias",
    "out": "self_attn.out_proj.weight",
    "out_bias": "self_attn.out_proj.bias",
    "gain2": "norm2.weight",
    "shift2": "norm2.bias",
    "up": "linear1.weight",
    "up_bias": "linear1.bias",
    "down": "linear2.weight",
    "down_bias": "linear2.bias",
}
_HEAD = {
    "gain": "norm.weight",
    "shift": "norm.bias",
    "decoder": "decoder.weight",
    "bias": "decoder.bias",
}


def build(
    condition: Condition,
    precision: Precision,
    device: torch.device,
    capability: int = tilings.AMPERE,
) -> Kernels:
    """Return the kernels, tiled for a GPU of this compute capability. They compile on first use."""
    launcher = Launcher(describe_network(condition, precision), device, capability)
    return Kernels(
        backend="triton",
        precision=precision,
        step=partial(_step, launcher, condition),
        prepare=partial(_prepare, launcher),
        evaluate=partial(_evaluate, launcher, condition),
        chunk_numbers=GPU_CHUNK_NUMBERS,
        repeatable=True,
    )


def _prepare(launcher: Launcher, weights: Weights) -> tuple[dict[str, Operands], Tensor]:
    rounded = round_matrices(launcher, weights)
    return rounded, token_table(launcher, weights, rounded)


def _evaluate(
    launcher: Launcher,
    condition: Condition,
    weights: Weights,
    prepared: tuple[dict[str, Operands], Tensor],
    rows: Tensor,
) -> Scores:
    batch = rows.expand(len(weights["position"]), -1, -1)
    return transformer.scores(FusedBlocks(launcher, weights, *prepared), condition.model, batch)


def _gradients(
    launcher: Launcher, condition: Condition, weights: Weights, batch: Tensor
) -> Weights:
    """Return the gradients of each seed's mean loss."""
    blocks = FusedBlocks(launcher, weights, round_matrices(launcher, weights))
    losses = blocks.losses(transformer.encode(blocks, condition.model, batch), batch)
    return blocks.backward(torch.full_like(losses, 1 / losses.shape[1]))


def _step(
    launcher: Launcher,
    condition: Condition,
    weights: Weights,
    first: Weights,
    second: Weights,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    training = condition.training
    grads = _gradients(launcher, condition, weights, batch)
    scales = None
    if training.clip_norm:
        scales = clip_scales(training, adamw(launcher, training, grads, rates))
    return adamw(launcher, training, grads, rates, (weights, first, second), scales)


class FusedBlocks:
    """Implements `transformer.Blocks`, by giving each block's weights to one of the `passes`."""

    def __init__(
        self,
        launcher: Launcher,
        weights: Weights,
        rounded: dict[str, Operands],
        table: Tensor | None = None,
    ) -> None:
        """A log gives the `token_table` of `weights`. Without one, the blocks are a step's."""
        self._launcher = launcher
        self._weights = weights
        self._rounded = rounded
        self._table = table
        self._tape: list[tuple[Pass, dict[str, str]]] = []
        """A step's passes so far, each with the names of its weights."""

    def first_layer(self, batch: Tensor) -> Tensor:
        look_up = {"tokens": self._weights["embedding.weight"].shape[1], "table": self._table}
        return self._layer(_EMBEDDING | _layer_names(0), _describe(batch) | look_up)

    def layer(self, index: int, x: Tensor) -> Tensor:
        no_look_up = {"positions": None, "examples": None, "seed_stride": 0, "tokens": 0}
        stream = {"source": x, "pairs": x.shape[1] // 2, "table": None}
        return self._layer(_layer_names(index), no_look_up | stream)

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        head = self._head(x, batch)
        self._tape.append((head, _HEAD))
        return head.forward()

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        head = self._head(x, batch)
        losses = head.forward()
        return Scores(losses, head.named["correct"], head.named["pooled"])

    def backward(self, d_losses: Tensor) -> Weights:
        """Take the gradient of `losses` back through a step's passes, and return the weights'.

        Autograd would want each pass's gradients at once. Here one launch sums the parts of all.
        """
        gradients = {}
        parts = {}
        d_stream = d_losses
        while self._tape:
            block_pass, names = self._tape.pop()  # So that its tensors are freed for the next.
            d_stream = block_pass.backward(d_stream)
            for short, name in names.items():
                if f"d_{short}_parts" in block_pass.named:
                    parts[name] = block_pass.named[f"d_{short}_parts"]
                elif name in self._weights:
                    gradients[name] = block_pass.named[f"d_{short}"]
        gradients.update(zip(parts, sum_parts(self._launcher, *parts.values()), strict=True))
        return gradients

    def _layer(self, names: dict[str, str], constants: dict[str, Any]) -> Tensor:
        weights, operands = self._select(names)
        layer = LayerPass(self._launcher, weights, constants | operands)
        trains = self._table is None
        if trains:
            self._tape.append((layer, names))
        return layer.forward(trains)

    def _head(self, x: Tensor, batch: Tensor) -> HeadPass:
        weights, operands = self._select(_HEAD)
        constants = _describe(batch) | {"classes": weights["bias"].shape[1]}
        if "gain" not in weights:
            constants |= {"gain": None, "shift": None}
        return HeadPass(self._launcher, {"encoded": x} | weights, constants | operands)

    def _select(self, names: dict[str, str]) -> tuple[Weights, Weights]:
        """Return these weights under the kernels' names, and the matrices' rounded copies."""
        weights = {
            short: self._weights[name] for short, name in names.items() if name in self._weights
        }
        operands = {}
        for short, name in names.items():
            if name in self._rounded:
                operands[short], operands[f"{short}_t"] = self._rounded[name]
        return weights, operands


def token_table(launcher: Launcher, weights: Weights, rounded: dict[str, Operands]) -> Tensor:
    """Return every token's first query, key and value, which depend on no other token.

    torch's products would not do, because their order of sums may depend on the number of seeds.
    """
    kernel = layer_kernels.token_table
    names = _layer_names(0)
    seeds, tokens, width = weights["embedding.weight"].shape
    table = launcher.empty(seeds, 2 * tokens, 3 * width)
    launcher.start(
        kernel,
        (launcher.row_tiles(kernel, 2 * tokens), 1, seeds),
        source=weights["embedding.weight"],
        positions=weights["position"],
        tokens=tokens,
        gain1=weights[names["gain1"]],
        shift1=weights[names["shift1"]],
        qkv_t=rounded[names["qkv"]].transposed,
        qkv_bias=weights[names["qkv_bias"]],
        table=table,
    )
    return table


def _layer_names(index: int) -> dict[str, str]:
    return {short: f"layers.{index}.{name}" for short, name in _LAYER.items()}


def _describe(batch: Tensor) -> dict[str, Any]:
    """Return the arguments by which a kernel finds a batch's examples."""
    if not batch[0].is_contiguous():
        raise TypeError("the Triton kernels need each seed's examples to be contiguous")
    return {"examples": batch, "seed_stride": batch.stride(0), "pairs": batch.shape[1]}
