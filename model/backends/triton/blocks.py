"""The transformer's blocks as fused kernels, with their gradients."""

from typing import Any, NamedTuple

import triton
from torch import Tensor

from model.backends.triton import weight_kernels
from model.backends.triton.launch import Launcher
from model.backends.triton.passes import HeadPass, LayerPass
from model.network import Scores, Weights, is_linear_map

_ALIGNMENT = 16  # The decoder's rows are padded to a multiple of this.

# The kernels' names for the tensors of a layer, and of the head.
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


class Operands(NamedTuple):
    """A linear map's matrix and its transpose, rounded to the precision of the products."""

    plain: Tensor
    transposed: Tensor


def round_matrices(launcher: Launcher, w: Weights) -> dict[str, Operands]:
    """Make the rounded copies of every linear map, which a step or a log does once."""
    kernel, rounded = weight_kernels.round_matrix, {}
    for name, matrix in w.items():
        if not is_linear_map(name, matrix):
            continue
        seeds, inputs, outputs = matrix.shape
        padded = outputs
        if name == _HEAD["decoder"]:
            padded = triton.cdiv(outputs, _ALIGNMENT) * _ALIGNMENT
        rounded[name] = Operands(
            launcher.empty_operand(seeds, inputs, padded),
            launcher.empty_operand(seeds, outputs, inputs),
        )
        launcher.start(
            kernel,
            (launcher.row_tiles(kernel, inputs), launcher.unit_tiles(kernel, padded), seeds),
            matrix=matrix,
            inputs=inputs,
            outputs=outputs,
            padded_outputs=padded,
            operand=rounded[name].plain,
            operand_t=rounded[name].transposed,
        )
    return rounded


class FusedBlocks:
    """Implements `network.Blocks`, by giving each block's weights to one of the `passes`."""

    def __init__(self, launcher: Launcher, w: Weights, rounded: dict[str, Operands]) -> None:
        self._launcher, self._w, self._rounded = launcher, w, rounded

    def first_layer(self, batch: Tensor) -> Tensor:
        embedding = {"source": self._w["embedding.weight"], "positions": self._w["position"]}
        tokens = embedding["source"].shape[1]
        return self._layer(0, embedding, _describe(batch) | {"tokens": tokens})

    def layer(self, index: int, x: Tensor) -> Tensor:
        no_look_up = {"positions": None, "examples": None, "seed_stride": 0, "tokens": 0}
        return self._layer(index, {"source": x}, no_look_up | {"pairs": x.shape[1] // 2})

    def losses(self, x: Tensor, batch: Tensor) -> Tensor:
        return self._head(x, batch).differentiable()

    def scores(self, x: Tensor, batch: Tensor) -> Scores:
        head = self._head(x, batch)
        losses = head.forward()
        return Scores(losses, head.named["correct"], head.named["pooled"])

    def _layer(self, index: int, source: Weights, constants: dict[str, Any]) -> Tensor:
        names = {short: f"layers.{index}.{name}" for short, name in _LAYER.items()}
        weights, operands = self._select(names)
        return LayerPass(self._launcher, source | weights, constants | operands).differentiable()

    def _head(self, x: Tensor, batch: Tensor) -> HeadPass:
        weights, operands = self._select(_HEAD)
        constants = _describe(batch) | {"classes": weights["bias"].shape[1]}
        if "gain" not in weights:
            constants |= {"gain": None, "shift": None}
        return HeadPass(self._launcher, {"encoded": x} | weights, constants | operands)

    def _select(self, names: dict[str, str]) -> tuple[Weights, Weights]:
        """Return these weights under the kernels' names, and the matrices' rounded copies."""
        weights = {short: self._w[name] for short, name in names.items() if name in self._w}
        operands = {}
        for short, name in names.items():
            if name in self._rounded:
                operands[short], operands[f"{short}_t"] = self._rounded[name]
        return weights, operands


def _describe(batch: Tensor) -> dict[str, Any]:
    """Return the arguments by which a kernel finds a batch's examples."""
    if not batch[0].is_contiguous():
        raise TypeError("the Triton kernels need each seed's examples to be contiguous")
    return {"examples": batch, "seed_stride": batch.stride(0), "pairs": batch.shape[1]}
