"""Starting a kernel: what is compiled into it, and how its work is cut into tiles."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from model.backends.triton import tilings
from observables.experiment.condition import Condition
from observables.experiment.settings import Precision

_SMALLEST_TILE = 16  # Of a product on a tensor core.


@dataclass(frozen=True)
class Network:
    """The settings that are compiled into a kernel.

    Triton's cache tells kernels apart by the text of this record.
    """

    precision: Precision
    width: int
    width_tile: int
    heads: int
    head_width: int
    head_tile: int
    score_scale: float
    feedforward: int
    activation: str
    loss: str
    whole_tiles: bool
    """Whether every tile of a layer lies inside its tensor, as in the paper's model."""


def describe_network(condition: Condition, precision: Precision) -> Network:
    model = condition.model
    head_width = model.width // model.heads
    sizes = (model.width, model.feedforward)
    tiles_divide = not any(size % tilings.MOST_UNITS for size in sizes)
    is_padded = any(_tile_for(size) > size for size in (model.width, head_width))
    return Network(
        precision,
        width=model.width,
        width_tile=_tile_for(model.width),
        heads=model.heads,
        head_width=head_width,
        head_tile=_tile_for(head_width),
        score_scale=head_width**-0.5,
        feedforward=model.feedforward,
        activation=model.activation,
        loss=condition.training.loss,
        whole_tiles=tiles_divide and not is_padded,
    )


class Launcher:
    """Starts kernels with their tilings for one network and GPU, and allocates their outputs."""

    def __init__(self, net: Network, device: torch.device, capability: int) -> None:
        self.net = net
        self._device = device
        self._tilings = tilings.choose(net.width, net.precision, capability)

    def empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self._device)

    def empty_operand(self, *shape: int) -> Tensor:
        """Allocate a tensor that only products will read, in the type that they take."""
        dtype = torch.bfloat16 if self.net.precision == "bf16" else torch.float32
        return torch.empty(shape, dtype=dtype, device=self._device)

    def row_tiles(self, kernel: Any, rows: int) -> int:
        return triton.cdiv(rows, self._tilings[kernel.__name__].rows)

    def unit_tiles(self, kernel: Any, units: int) -> int:
        return triton.cdiv(units, self._tilings[kernel.__name__].units)

    def start(self, kernel: Any, grid: tuple[int, int, int], **arguments: Any) -> None:
        """Launch a kernel on a grid of programs, whose last axis runs over seeds."""
        tiling = self._tilings[kernel.__name__]
        known = {
            "net": self.net,
            "ROWS": tiling.rows,
            "UNITS": tiling.units,
            "HEAD_STAGES": tiling.head_stages,
        }
        arguments |= {name: value for name, value in known.items() if name in kernel.arg_names}
        options = {
            "num_warps": tiling.warps,
            "num_stages": tiling.stages,
            "maxnreg": tiling.registers,
            "enable_fp_fusion": True,  # From Triton 3.10 on, multiply-adds are not fused unasked.
        }
        # The interpreter computes with numpy, which warns of what a GPU lets pass.
        with np.errstate(all="ignore"):
            kernel[grid](**arguments, **options)

    def start_on_tensors(self, kernel: Any, tiles: list[int], seeds: int, **arguments: Any) -> None:
        """Launch a program for each tile of several tensors, which have these counts of tiles.

        With all tiles laid end to end, the kernel's `edges` say where each tensor starts and ends.
        They count numbers and not tiles, because Triton compiles a kernel anew whenever an integer
        in a tuple starts or ceases to be a multiple of 16.
        """
        tiling = self._tilings[kernel.__name__]
        edges = tuple(edge * tiling.rows * tiling.units for edge in accumulate(tiles, initial=0))
        self.start(kernel, (sum(tiles), 1, seeds), edges=edges, **arguments)


def _tile_for(size: int) -> int:
    return max(_SMALLEST_TILE, triton.next_power_of_2(size))
