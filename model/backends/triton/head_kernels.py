"""The kernels from the last layer to the loss: the final norm, the pooling and the decoder.

Logits exist only on the chip, a few classes at a time.
"""

import triton
import triton.language as tl

from model.backends.triton.stream import (
    load_examples,
    load_own,
    own_rows,
    pair_and_position,
    row_of,
    store_own,
)
from model.backends.triton.tiles import (
    inlined,
    load,
    load_transposed,
    load_vector,
    norm,
    norm_backward,
    product,
    rounded,
    store,
    store_vector,
)


@inlined
def _logits(
    operand: tl.tensor,
    decoder_t: tl.tensor,
    bias: tl.tensor,
    chosen: tl.tensor,
    classes: tl.tensor,
    net: tl.constexpr,
) -> tl.tensor:
    weights = load_transposed(decoder_t, chosen, tl.arange(0, net.width_tile), classes, net.width)
    logits = product(operand, weights, None, net)
    return logits + load_vector(bias, chosen, classes)[None, :]


@triton.jit(do_not_specialize=["seed_stride", "pairs", "classes"])
def head_forward(
    encoded: tl.tensor,
    height: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    pairs: tl.tensor,
    classes: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    decoder_t: tl.tensor,
    bias: tl.tensor,
    pooled: tl.tensor,
    losses: tl.tensor,
    correct: tl.tensor,
    tops: tl.tensor,
    log_totals: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Compute each pair's representation, its loss, and whether it is correct.

    `gain` is None without a final norm. The softmax's highest logit and log denominator are kept
    apart, in `tops` and `log_totals`, because their sum would round away the error of a pair that
    is nearly sure.
    """
    pair = own_rows(ROWS)
    features = tl.arange(0, net.width_tile)
    mean = tl.full((ROWS, net.width_tile), 0.0, tl.float32)
    for position in range(2):
        x = load(encoded, row_of(pair, position), features, height, net.width)
        if gain is not None:
            x = norm(x, gain, shift, features, net)
        mean += x * 0.5
    store(pooled, pair, features, pairs, net.width, mean)

    operand = rounded(mean, net)
    label = load_examples(examples, seed_stride, pairs, pair, 2)[:, None]
    of_label = tl.full((ROWS,), 0.0, tl.float32)
    total = tl.full((ROWS,), 0.0, tl.float32)
    rival = tl.full((ROWS,), -float("inf"), tl.float32)
    top = tl.full((ROWS,), -float("inf"), tl.float32)
    for start in range(0, classes, UNITS):
        chosen = start + tl.arange(0, UNITS)
        logits = _logits(operand, decoder_t, bias, chosen, classes, net)
        is_label, is_class = chosen[None, :] == label, (chosen < classes)[None, :]
        if net.loss == "mse":
            error = logits - tl.where(is_label, 1.0, 0.0)
            total += tl.sum(error * error, 1)
        of_label += tl.sum(tl.where(is_label, logits, 0.0), 1)
        logits = tl.where(is_class, logits, -float("inf"))
        rival = tl.maximum(rival, tl.max(tl.where(is_label, -float("inf"), logits), 1))
        if net.loss == "cross_entropy":
            higher = tl.maximum(top, tl.max(logits, 1))
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
            top = higher
    if net.loss == "mse":
        store_vector(losses, pair, pairs, total)
    else:
        store_vector(losses, pair, pairs, top - of_label + tl.log(total))
        store_vector(tops, pair, pairs, top)
        store_vector(log_totals, pair, pairs, tl.log(total))
    store_vector(correct, pair, pairs, tl.where(of_label > rival, 1.0, 0.0))


@triton.jit(do_not_specialize=["seed_stride", "pairs", "classes"])
def decoder_backward(
    pooled: tl.tensor,
    tops: tl.tensor,
    log_totals: tl.tensor,
    d_losses: tl.tensor,
    examples: tl.tensor,
    seed_stride: tl.tensor,
    pairs: tl.tensor,
    classes: tl.tensor,
    padded_classes: tl.tensor,
    decoder_t: tl.tensor,
    decoder: tl.tensor,
    bias: tl.tensor,
    d_logits: tl.tensor,
    d_pooled: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Compute the gradients of the logits and of the representations.

    The rows of `decoder` and `d_logits` are padded with zeros, since a prime misaligns them.
    """
    pair = own_rows(ROWS)
    features = tl.arange(0, net.width_tile)
    operand = rounded(load(pooled, pair, features, pairs, net.width), net)
    label = load_examples(examples, seed_stride, pairs, pair, 2)[:, None]
    d_loss = load_vector(d_losses, pair, pairs)[:, None]
    if net.loss == "cross_entropy":
        top = load_vector(tops, pair, pairs)[:, None]
        log_total = load_vector(log_totals, pair, pairs)[:, None]
    d_mean = tl.full((ROWS, net.width_tile), 0.0, tl.float32)
    for start in range(0, classes, UNITS):
        chosen = start + tl.arange(0, UNITS)
        logits = _logits(operand, decoder_t, bias, chosen, classes, net)
        target = tl.where(chosen[None, :] == label, 1.0, 0.0)
        if net.loss == "mse":
            error = 2 * (logits - target)
        else:
            error = tl.exp(logits - top - log_total) - target
        inside = (pair < pairs)[:, None] & (chosen < classes)[None, :]
        d_chosen = rounded(tl.where(inside, error * d_loss, 0.0), net)
        store(d_logits, pair, chosen, pairs, padded_classes, d_chosen)
        weights = load_transposed(decoder, features, chosen, net.width, padded_classes)
        d_mean = product(d_chosen, weights, d_mean, net)
    store(d_pooled, pair, features, pairs, net.width, d_mean)


@triton.jit(do_not_specialize=["pairs"])
def pooling_backward(
    encoded: tl.tensor,
    d_pooled: tl.tensor,
    pairs: tl.tensor,
    gain: tl.tensor,
    d_gain_parts: tl.tensor,
    d_shift_parts: tl.tensor,
    d_encoded: tl.tensor,
    net: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Take the representations' gradient back through the mean and the final norm."""
    pair, _ = pair_and_position(own_rows(ROWS))
    features = tl.arange(0, net.width_tile)
    d_x = load(d_pooled, pair, features, pairs, net.width) * 0.5
    if gain is not None:
        x = load_own(encoded, features, net.width, ROWS)
        d_x = norm_backward(x, gain, d_x, d_gain_parts, d_shift_parts, net)
    store_own(d_encoded, features, net.width, d_x)
