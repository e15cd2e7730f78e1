"""What the kernels share: moving tiles, products in each precision, LayerNorm and the activation.

A tile's sides are powers of two. Whatever lies past a tensor's edge is read as zero and never
written, so any size is served. `net` is always a `launch.Network`.
"""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

# Triton's interpreter has no arithmetic in bf16, so there the same values are made from bits.
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def inlined(function: Callable[..., Any]) -> Any:
    """For a kernel's helpers. The interpreter runs them twice as fast if they stay as they are."""
    return function if INTERPRETED else triton.jit(function)


@inlined
def own_seed() -> tl.tensor:
    """The last axis of every launch runs over seeds. Offsets of seeds can pass 32 bits."""
    return tl.program_id(2).to(tl.int64)


@inlined
def load(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """A tile of this seed's part of `matrix`, which is [S, height, width]."""
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    start = matrix + own_seed() * height * width
    return tl.load(start + (rows[:, None] * width + columns[None, :]), inside, other=0.0)


@inlined
def load_transposed(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    inside = (rows < height)[None, :] & (columns < width)[:, None]
    start = matrix + own_seed() * height * width
    return tl.load(start + (rows[None, :] * width + columns[:, None]), inside, other=0.0)


@inlined
def store(
    matrix: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tile: tl.tensor,
) -> None:
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    start = matrix + own_seed() * height * width
    tl.store(start + (rows[:, None] * width + columns[None, :]), tile, inside)


@inlined
def load_vector(vector: tl.tensor, places: tl.tensor, length: tl.tensor) -> tl.tensor:
    return tl.load(vector + own_seed() * length + places, places < length, other=0.0)


@inlined
def store_vector(
    vector: tl.tensor, places: tl.tensor, length: tl.tensor, values: tl.tensor
) -> None:
    tl.store(vector + own_seed() * length + places, values, places < length)


@inlined
def rounded(x: tl.tensor, net: tl.constexpr) -> tl.tensor:
    """`x` as the operand of a product. Left to itself, a tf32 product would cut bits off."""
    if x.dtype == tl.bfloat16 or net.precision == "fp32":
        operand = x
    elif net.precision == "tf32":
        bits = x.to(tl.uint32, bitcast=True)
        nearest = ((bits + 0x1000) >> 13 << 13).to(tl.float32, bitcast=True)
        operand = tl.where(x == x, nearest, x)  # The carry would turn a NaN into zero.
    elif INTERPRETED:
        bits = x.to(tl.uint32, bitcast=True)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        operand = nearest_even.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        operand = x.to(tl.bfloat16)
    return operand


@inlined
def widened(operand: tl.tensor) -> tl.tensor:
    if INTERPRETED and operand.dtype == tl.bfloat16:
        bits = operand.to(tl.uint16, bitcast=True).to(tl.uint32) << 16
        wide = bits.to(tl.float32, bitcast=True)
    else:
        wide = operand.to(tl.float32)
    return wide


@inlined
def product(a: tl.tensor, b: tl.tensor, total: tl.tensor, net: tl.constexpr) -> tl.tensor:
    """`total` + a b, summed in fp32. `total` may be None."""
    if INTERPRETED:
        result = tl.dot(widened(a), widened(b), total, input_precision="ieee")
    elif net.precision == "fp32":
        result = tl.dot(a, b, total, input_precision="ieee")
    else:
        result = tl.dot(a, b, total, input_precision="tf32")
    return result


@inlined
def standardised(x: tl.tensor, net: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Rows with mean 0 and variance 1, and the factor that each was scaled by."""
    inside = (tl.arange(0, net.width_tile) < net.width)[None, :]
    centred = tl.where(inside, x - tl.sum(x, 1)[:, None] / net.width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1) / net.width + 1e-5)[:, None]
    return centred * scale, scale


@inlined
def norm(x: tl.tensor, gain: tl.tensor, shift: tl.tensor, net: tl.constexpr) -> tl.tensor:
    features = tl.arange(0, net.width_tile)
    unit, _ = standardised(x, net)
    scaled = unit * load_vector(gain, features, net.width)[None, :]
    return scaled + load_vector(shift, features, net.width)[None, :]


@inlined
def store_part(parts: tl.tensor, tile: tl.tensor, net: tl.constexpr) -> None:
    """Store the sum of a tile's rows as this program's row of `parts`, which is [S, tiles, d]."""
    features = tl.arange(0, net.width_tile)
    part = parts + (own_seed() * tl.num_programs(0) + tl.program_id(0)) * net.width
    tl.store(part + features, tl.sum(tile, 0), features < net.width)


@inlined
def norm_backward(
    x: tl.tensor,
    gain: tl.tensor,
    d_normed: tl.tensor,
    d_gain_parts: tl.tensor,
    d_shift_parts: tl.tensor,
    net: tl.constexpr,
) -> tl.tensor:
    """The gradient of `x`. It stores this tile's parts of the gain's and the shift's."""
    features = tl.arange(0, net.width_tile)
    unit, scale = standardised(x, net)
    store_part(d_gain_parts, d_normed * unit, net)
    store_part(d_shift_parts, d_normed, net)
    d_unit = d_normed * load_vector(gain, features, net.width)[None, :]
    along_mean = tl.sum(d_unit, 1)[:, None] / net.width
    along_unit = tl.sum(d_unit * unit, 1)[:, None] / net.width
    return (d_unit - along_mean - unit * along_unit) * scale


@inlined
def activation(x: tl.tensor, net: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The value and the slope.

    GELU takes the normal distribution's tail from formula 26.2.17 of Abramowitz and Stegun, which
    is within 1e-7. It is shorter than `erf`, and the slope needs the same exponential.
    """
    if net.activation == "gelu":
        t = 1 / (1 + 0.2316419 * tl.abs(x))
        series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
        series = t * (0.319381530 + t * (-0.356563782 + t * series))
        density = 0.3989422804 * tl.exp2(-0.7213475204 * x * x)
        below = tl.where(x < 0, density * series, 1 - density * series)
        slope = below + x * density
    else:
        below = tl.where(x > 0, 1.0, 0.0)
        slope = below
    return x * below, slope
