"""The kernel launches that make up each block's forward and backward pass.

A pass keeps its tensors by name, and a kernel is given those that its parameters name. The gradient
of `x` is `d_x`, or else the sum over axis 1 of `d_x_parts`.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
import triton
from torch import Tensor

from model.backends.triton import head_kernels, layer_kernels, weight_kernels
from model.backends.triton.launch import Launcher
from model.backends.triton.tilings import MOST_ROWS
from model.weights import Weights, count_seeds


class Pass(ABC):
    """One block's work on one batch.

    Each kind of pass has a `forward`, which is called once. In a step, `backward` is then called
    once, and finds in `named` what `forward` left there.
    """

    def __init__(self, launcher: Launcher, inputs: Weights, constants: dict[str, Any]) -> None:
        """Take the `inputs`, whose shapes their gradients will have, and the `constants`.

        A matrix's rounded copy is a constant, and replaces that matrix in `named`.
        """
        self.launcher = launcher
        self.inputs = inputs
        self.named: dict[str, Any] = inputs | constants
        self.seeds = count_seeds(inputs)
        self.pairs = constants["pairs"]
        self.height = triton.cdiv(2 * self.pairs, MOST_ROWS) * MOST_ROWS
        self.named["height"] = self.height
        self.stream_shape = (self.seeds, self.height, launcher.net.width)

    @abstractmethod
    def backward(self, d_output: Tensor) -> Tensor:
        """Return the gradient of the stream that came in, and leave the weights' in `named`."""

    def _start(self, kernel: Any, tiles: int, **others: Any) -> None:
        """Launch `tiles` programs for each seed, with the tensors that the kernel names."""
        known = {name: self.named[name] for name in kernel.arg_names if name in self.named}
        self.launcher.start(kernel, (tiles, 1, self.seeds), **known | others)

    def _start_on_stream(self, kernel: Any, summed: tuple[str, ...] = (), **others: Any) -> None:
        """Run a program per tile of the stream. Each stores a part of the gradients `summed`."""
        launcher = self.launcher
        tiles = launcher.row_tiles(kernel, self.height)
        for name in summed:
            self.named[f"{name}_parts"] = launcher.empty(self.seeds, tiles, launcher.net.width)
        self._start(kernel, tiles, **others)

    def _make_gradients(self, *names: str) -> None:
        self.named |= {f"d_{name}": self.launcher.empty(*self.inputs[name].shape) for name in names}

    def _linear_gradients(
        self, matrix: str, bias: str, x: Tensor, d_y: Tensor, unrounded: str = ""
    ) -> None:
        launcher = self.launcher
        kernel = weight_kernels.linear_gradients
        outputs = self.inputs[matrix].shape[-1]
        self._make_gradients(matrix, bias)
        self._start(
            kernel,
            launcher.unit_tiles(kernel, outputs),
            x=x,
            d_y=d_y,
            height=x.shape[1],
            outputs=outputs,
            padded_outputs=d_y.shape[-1],
            d_matrix=self.named[f"d_{matrix}"],
            d_bias=self.named[f"d_{bias}"],
            unrounded=unrounded,
            whole=launcher.net.whole_tiles and matrix != "decoder",
        )


class LayerPass(Pass):
    """The pass of one encoder layer. The first layer's also looks up the embedding."""

    def forward(self, trains: bool) -> Tensor:
        self.named["middle"] = self.launcher.empty(*self.stream_shape) if trains else None
        output = self.launcher.empty(*self.stream_shape)
        self._start_on_stream(layer_kernels.layer_forward, output=output)
        return output

    def backward(self, d_output: Tensor) -> Tensor:
        self._feedforward_backward(d_output)
        d_input = self._attention_backward()
        if self.named["examples"] is not None:
            kernel = weight_kernels.embedding_gradients
            self._make_gradients("source", "positions")
            tiles = self.launcher.unit_tiles(kernel, 2 + self.named["tokens"])
            self._start(kernel, tiles, d_stream=d_input, d_embedding=self.named["d_source"])
        return d_input

    def _feedforward_backward(self, d_output: Tensor) -> None:
        launcher = self.launcher
        self.named |= {
            "normed": launcher.empty_operand(*self.stream_shape),
            "d_output_rounded": launcher.empty_operand(*self.stream_shape),
            "d_middle": launcher.empty(*self.stream_shape),
        }
        summed = ("d_gain2", "d_shift2", "d_down_bias")
        self._start_on_stream(layer_kernels.feedforward_backward, summed, d_output=d_output)
        kernel = layer_kernels.feedforward_weight_gradients
        self._make_gradients("up", "up_bias", "down")
        self._start(kernel, launcher.unit_tiles(kernel, launcher.net.feedforward))

    def _attention_backward(self) -> Tensor:
        launcher = self.launcher
        named = self.named
        named |= {
            "attended": launcher.empty_operand(*self.stream_shape),
            "d_projected": launcher.empty_operand(self.seeds, self.height, 3 * launcher.net.width),
        }
        self._start_on_stream(layer_kernels.attention_backward)
        self._linear_gradients("out", "out_bias", named["attended"], named["d_middle"], "d_y")
        self._linear_gradients("qkv", "qkv_bias", named["normed"], named["d_projected"])
        d_input = launcher.empty(*self.stream_shape)
        summed = ("d_gain1", "d_shift1")
        self._start_on_stream(layer_kernels.projection_backward, summed, d_input=d_input)
        return d_input


class HeadPass(Pass):
    """The pass from the last layer's output to each pair's loss."""

    def forward(self) -> Tensor:
        """Return each pair's loss, and leave `correct` and `pooled` in `named`."""
        launcher = self.launcher
        kernel = head_kernels.head_forward
        self.named["pooled"] = launcher.empty(self.seeds, self.pairs, launcher.net.width)
        for name in ("correct", "tops", "log_totals"):
            self.named[name] = launcher.empty(self.seeds, self.pairs)
        losses = launcher.empty(self.seeds, self.pairs)
        self._start(kernel, launcher.row_tiles(kernel, self.pairs), losses=losses)
        return losses

    def backward(self, d_output: Tensor) -> Tensor:
        launcher = self.launcher
        named = self.named
        kernel = head_kernels.decoder_backward
        padded = named["decoder"].shape[-1]
        named |= {
            "d_logits": launcher.empty_operand(self.seeds, self.pairs, padded),
            "d_pooled": torch.empty_like(named["pooled"]),
        }
        tiles = launcher.row_tiles(kernel, self.pairs)
        self._start(kernel, tiles, d_losses=d_output, padded_classes=padded)
        self._linear_gradients("decoder", "bias", named["pooled"], named["d_logits"], "x")
        self._make_gradients("encoded")
        if named["gain"] is None:
            kernel = head_kernels.pooling_backward
            self._start_on_stream(kernel, d_gain_parts=None, d_shift_parts=None)
        else:
            self._start_on_stream(head_kernels.pooling_backward, ("d_gain", "d_shift"))
        return named["d_encoded"]
