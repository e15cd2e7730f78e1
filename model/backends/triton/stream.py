"""The residual stream as the kernels keep it: [S, height, d], with a row per pair and position.

The first positions of 8 pairs come first, then their second positions, then the next 8 pairs. A
tensor core gives rows 8 apart to one thread, so a pair's positions meet in its registers. The
height is padded to whole tiles, with rows whose gradient is zero.
"""

import triton.language as tl

from model.backends.triton.tiles import inlined, load, own_seed


@inlined
def pair_and_position(rows: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return rows // 16 * 8 + rows % 8, rows // 8 % 2


@inlined
def row_of(pair: tl.tensor, position: tl.tensor) -> tl.tensor:
    return pair // 8 * 16 + position * 8 + pair % 8


@inlined
def own_rows(ROWS: tl.constexpr) -> tl.tensor:
    """Return the numbers of the rows that this program works on."""
    return tl.program_id(0) * ROWS + tl.arange(0, ROWS)


@inlined
def _own_tile(
    stream: tl.tensor, columns: tl.tensor, width: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    start = stream + (own_seed() * tl.num_programs(0) + tl.program_id(0)) * (ROWS * width)
    return start + (tl.arange(0, ROWS)[:, None] * width + columns[None, :])


@inlined
def load_own(
    stream: tl.tensor, columns: tl.tensor, width: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Load this program's rows, in a launch that has a program for each tile of the stream."""
    return tl.load(_own_tile(stream, columns, width, ROWS), (columns < width)[None, :], other=0.0)


@inlined
def store_own(stream: tl.tensor, columns: tl.tensor, width: tl.constexpr, tile: tl.tensor) -> None:
    tl.store(_own_tile(stream, columns, width, tile.shape[0]), tile, (columns < width)[None, :])


@inlined
def gap(x: tl.tensor) -> tl.tensor:
    """Subtract from each row the row of its pair's other position."""
    sign = (1.0 - 2.0 * tl.arange(0, 2))[None, :, None, None]
    apart = tl.reshape(x, (x.shape[0] // 16, 2, 8, x.shape[1]))
    return tl.reshape(sign * tl.sum(sign * apart, 1, keep_dims=True), x.shape)


@inlined
def load_examples(
    examples: tl.tensor,
    seed_stride: tl.tensor,
    pairs: tl.tensor,
    pair: tl.tensor,
    column: tl.tensor,
) -> tl.tensor:
    """Load a column of the rows (a, b, label). `seed_stride` is 0 if all seeds share them."""
    own = examples + own_seed() * seed_stride
    return tl.load(own + 3 * pair + column, pair < pairs, other=0).to(tl.int32)


@inlined
def load_input(
    source: tl.tensor,
    positions: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    tokens: tl.tensor,
    pairs: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Load a layer's input from `source`: the stream or, given `examples`, the token embedding."""
    features = tl.arange(0, net.width_tile)
    if examples is None:
        x = load_own(source, features, net.width, ROWS)
    else:
        pair, position = pair_and_position(own_rows(ROWS))
        token = load_examples(examples, seed_stride, pairs, pair, position)
        x = load(source, token, features, tokens, net.width)
        x += load(positions, position, features, 2, net.width)
    return x
