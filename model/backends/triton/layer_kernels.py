"""An encoder layer's kernels. Heads and hidden units exist only on the chip, a few at a time.

The backward kernels work them out again, which costs less than the memory traffic of keeping them.
A name that ends in `_t` is a matrix stored as outputs × inputs; `d_` marks a gradient.
"""

import triton
import triton.language as tl

from model.backends.triton.activation import activation
from model.backends.triton.stream import gap, load_input, load_own, store_own
from model.backends.triton.tiles import (
    as_operand,
    in_operand_order,
    inlined,
    load,
    load_transposed,
    load_vector,
    norm,
    norm_backward,
    product,
    rounded,
    shuffled,
    store,
    store_part,
    store_vector,
    unshuffled,
)


@inlined
def _weights(
    matrix_t: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    output_count: tl.constexpr,
    input_count: tl.constexpr,
    net: tl.constexpr,
) -> tl.tensor:
    """Load the tile [inputs, outputs] of a matrix that is stored as outputs × inputs."""
    return load_transposed(matrix_t, outputs, inputs, output_count, input_count, net.whole_tiles)


@inlined
def _affine(
    h: tl.tensor,
    matrix_t: tl.tensor,
    bias: tl.tensor,
    units: tl.tensor,
    count: tl.constexpr,
    net: tl.constexpr,
) -> tl.tensor:
    """Compute these `units` of a linear map with `count` outputs."""
    weights = _weights(matrix_t, units, tl.arange(0, net.width_tile), count, net.width, net)
    return (
        product(h, weights, None, net) + load_vector(bias, units, count, net.whole_tiles)[None, :]
    )


@inlined
def _head_units(
    head: tl.tensor, part: tl.constexpr, net: tl.constexpr, for_operand: tl.constexpr = False
) -> tl.tensor:
    """Return a head's columns in the query (part 0), key (1) or value (2).

    Its padding lies past all three.
    """
    within = tl.arange(0, net.head_tile)
    if for_operand:
        within = in_operand_order(within, net)
    units = part * net.width + head * net.head_width + within
    if net.head_tile > net.head_width:
        units = tl.where(within < net.head_width, units, 3 * net.width)
    return units


@inlined
def _attend(
    h: tl.tensor,
    qkv_t: tl.tensor,
    qkv_bias: tl.tensor,
    head: tl.tensor,
    net: tl.constexpr,
    for_operand: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return one head's output, and what its gradient needs.

    A softmax over two keys is a sigmoid. With `for_operand`, the output's columns are
    `in_operand_order`.
    """
    query = _affine(h, qkv_t, qkv_bias, _head_units(head, 0, net), 3 * net.width, net)
    key_gap = gap(_affine(h, qkv_t, qkv_bias, _head_units(head, 1, net), 3 * net.width, net))
    on_other = tl.sigmoid(-net.score_scale * tl.sum(query * key_gap, 1))[:, None]
    value = _affine(h, qkv_t, qkv_bias, _head_units(head, 2, net, for_operand), 3 * net.width, net)
    value_gap = gap(value)
    return value - on_other * value_gap, query, key_gap, value_gap, on_other


@triton.jit(do_not_specialize=["seed_stride", "tokens", "pairs"])
def layer_forward(
    source: tl.tensor,
    positions: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    tokens: tl.tensor,
    pairs: tl.tensor,
    gain1: tl.tensor,
    shift1: tl.tensor,
    qkv_t: tl.tensor,
    qkv_bias: tl.tensor,
    out_t: tl.tensor,
    out_bias: tl.tensor,
    gain2: tl.tensor,
    shift2: tl.tensor,
    up_t: tl.tensor,
    up_bias: tl.tensor,
    down_t: tl.tensor,
    down_bias: tl.tensor,
    middle: tl.tensor,
    output: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    HEAD_STAGES: tl.constexpr,
) -> None:
    """Run the whole layer. `middle`, if given, takes the stream between attention and feedforward.

    From the first norm on, the columns of `x` are `in_operand_order`.
    """
    features = tl.arange(0, net.width_tile)
    x = load_input(source, positions, examples, seed_stride, tokens, pairs, net, ROWS)
    h = rounded(norm(x, gain1, shift1, features, net), net)
    x = shuffled(x + load_vector(out_bias, features, net.width)[None, :], net)
    columns = in_operand_order(features, net)
    for head in tl.range(net.heads, num_stages=HEAD_STAGES):
        attended, _, _, _, _ = _attend(h, qkv_t, qkv_bias, head, net, True)
        out = _weights(out_t, columns, _head_units(head, 0, net), net.width, net.width, net)
        x = product(as_operand(attended, net), out, x, net)
    if middle is not None:
        store_own(middle, features, net.width, unshuffled(x, net))

    h = as_operand(norm(x, gain2, shift2, columns, net), net)
    for start in range(0, net.feedforward, UNITS):
        units = start + tl.arange(0, UNITS)
        reordered = in_operand_order(units, net)
        hidden, _slope = activation(_affine(h, up_t, up_bias, reordered, net.feedforward, net), net)
        down = _weights(down_t, columns, units, net.width, net.feedforward, net)
        x = product(as_operand(hidden, net), down, x, net)
    x = unshuffled(x, net) + load_vector(down_bias, features, net.width)[None, :]
    store_own(output, features, net.width, x)


@triton.jit
def feedforward_backward(
    middle: tl.tensor,
    d_output: tl.tensor,
    gain2: tl.tensor,
    shift2: tl.tensor,
    up_t: tl.tensor,
    up: tl.tensor,
    up_bias: tl.tensor,
    down: tl.tensor,
    normed: tl.tensor,
    d_output_rounded: tl.tensor,
    d_gain2_parts: tl.tensor,
    d_shift2_parts: tl.tensor,
    d_down_bias_parts: tl.tensor,
    d_middle: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Compute the stream's gradient, and the two operands of `feedforward_weight_gradients`."""
    features = tl.arange(0, net.width_tile)
    h = rounded(
        norm(load_own(middle, features, net.width, ROWS), gain2, shift2, features, net), net
    )
    store_own(normed, features, net.width, h)
    d_y = load_own(d_output, features, net.width, ROWS)
    store_part(d_down_bias_parts, d_y, net)
    d_y = rounded(d_y, net)
    store_own(d_output_rounded, features, net.width, d_y)
    d_h = tl.full((ROWS, net.width_tile), 0.0, tl.float32)
    for start in range(0, net.feedforward, UNITS):
        units = start + tl.arange(0, UNITS)
        reordered = in_operand_order(units, net)
        up_tile = _weights(up_t, reordered, features, net.feedforward, net.width, net)
        bias = load_vector(up_bias, reordered, net.feedforward, net.whole_tiles)[None, :]
        _, slope = activation(product(h, up_tile, None, net) + bias, net)
        down_tile = _weights(down, reordered, features, net.feedforward, net.width, net)
        d_unit = as_operand(product(d_y, down_tile, None, net) * slope, net)
        if net.precision == "tf32":  # A tensor core cannot read a tf32 tile transposed.
            up_tile_t = _weights(up, features, units, net.width, net.feedforward, net)
        else:
            up_tile_t = tl.trans(up_tile)
        d_h = product(d_unit, up_tile_t, d_h, net)
    x = load_own(middle, features, net.width, ROWS)
    d_x = norm_backward(x, gain2, d_h, d_gain2_parts, d_shift2_parts, net)
    d_x += load_own(d_output, features, net.width, ROWS)
    store_own(d_middle, features, net.width, d_x)


@triton.jit
def feedforward_weight_gradients(
    normed: tl.tensor,
    d_output_rounded: tl.tensor,
    up_t: tl.tensor,
    up_bias: tl.tensor,
    down: tl.tensor,
    d_up: tl.tensor,
    d_up_bias: tl.tensor,
    d_down: tl.tensor,
    height: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Compute the gradients of the feedforward network's weights.

    Each program takes some of the hidden units through all rows in order.
    """
    units = tl.program_id(0) * UNITS + tl.arange(0, UNITS)
    features = tl.arange(0, net.width_tile)
    up_tile = load(up_t, units, features, net.feedforward, net.width)
    down_tile = load(down, units, features, net.feedforward, net.width)
    bias = load_vector(up_bias, units, net.feedforward)[:, None]
    up_total = tl.full((UNITS, net.width_tile), 0.0, tl.float32)
    down_total = tl.full((UNITS, net.width_tile), 0.0, tl.float32)
    bias_total = tl.full((UNITS,), 0.0, tl.float32)
    for start in range(0, height, ROWS):
        rows = start + tl.arange(0, ROWS)
        h = load(normed, rows, features, height, net.width, net.whole_tiles)
        d_y = load(d_output_rounded, rows, features, height, net.width, net.whole_tiles)
        h_t, d_y_t = tl.trans(h), tl.trans(d_y)
        if net.precision == "tf32":
            # A tf32 tile has one layout on the chip. Read twice, each is fetched ahead of its use.
            reordered = in_operand_order(rows, net)
            h_t = load_transposed(normed, reordered, features, height, net.width, net.whole_tiles)
            d_y_t = load_transposed(
                d_output_rounded, reordered, features, height, net.width, net.whole_tiles
            )
        hidden, slope = activation(product(up_tile, h_t, None, net) + bias, net)
        down_total = product(as_operand(hidden, net), d_y, down_total, net)
        d_unit = product(down_tile, d_y_t, None, net) * slope
        up_total = product(as_operand(d_unit, net), h, up_total, net)
        bias_total += tl.sum(d_unit, 1)
    store(d_up, features, units, net.width, net.feedforward, tl.trans(up_total))
    store(d_down, units, features, net.feedforward, net.width, down_total)
    store_vector(d_up_bias, units, net.feedforward, bias_total)


@triton.jit(do_not_specialize=["seed_stride", "tokens", "pairs"])
def attention_backward(
    source: tl.tensor,
    positions: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    tokens: tl.tensor,
    pairs: tl.tensor,
    d_middle: tl.tensor,
    gain1: tl.tensor,
    shift1: tl.tensor,
    qkv_t: tl.tensor,
    qkv_bias: tl.tensor,
    out: tl.tensor,
    normed: tl.tensor,
    attended: tl.tensor,
    d_projected: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Compute the gradients of query, key and value, and the inputs of the two linear maps."""
    features = tl.arange(0, net.width_tile)
    x = load_input(source, positions, examples, seed_stride, tokens, pairs, net, ROWS)
    h = rounded(norm(x, gain1, shift1, features, net), net)
    store_own(normed, features, net.width, h)
    d_y = rounded(load_own(d_middle, features, net.width, ROWS), net)
    for head in range(net.heads):
        units = _head_units(head, 0, net)
        mixed, query, key_gap, value_gap, on_other = _attend(h, qkv_t, qkv_bias, head, net, False)
        store_own(attended, units, net.width, rounded(mixed, net))
        out_tile = _weights(out, units, features, net.width, net.width, net)
        d_mixed = product(d_y, out_tile, None, net)
        d_score = tl.sum(d_mixed * value_gap, 1)[:, None] * on_other * (1 - on_other)
        d_score *= net.score_scale
        d_parts = (d_score * key_gap, gap(d_score * query), d_mixed - gap(on_other * d_mixed))
        for part in tl.static_range(3):
            d_part = rounded(d_parts[part], net)
            store_own(d_projected, _head_units(head, part, net), 3 * net.width, d_part)


@triton.jit(do_not_specialize=["seed_stride", "tokens", "pairs"])
def projection_backward(
    source: tl.tensor,
    positions: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    tokens: tl.tensor,
    pairs: tl.tensor,
    d_middle: tl.tensor,
    d_projected: tl.tensor,
    gain1: tl.tensor,
    qkv: tl.tensor,
    d_gain1_parts: tl.tensor,
    d_shift1_parts: tl.tensor,
    d_input: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Compute the gradient of the layer's input from those of query, key and value."""
    features = tl.arange(0, net.width_tile)
    d_h = tl.full((ROWS, net.width_tile), 0.0, tl.float32)
    for start in range(0, 3 * net.width, UNITS):
        units = start + tl.arange(0, UNITS)
        weights = _weights(qkv, features, units, net.width, 3 * net.width, net)
        d_units = load_own(d_projected, units, 3 * net.width, ROWS)
        d_h = product(d_units, weights, d_h, net)
    x = load_input(source, positions, examples, seed_stride, tokens, pairs, net, ROWS)
    d_x = norm_backward(x, gain1, d_h, d_gain1_parts, d_shift1_parts, net)
    d_x += load_own(d_middle, features, net.width, ROWS)
    store_own(d_input, features, net.width, d_x)
