"""The feedforward block's activation and its slope, which cost more than the block's products.

GELU is x Φ(x), where Φ is the normal distribution function. With a = |x| and the tail
Q(a) = Φ(−a), it equals max(x, 0) − a Q(a). The kernels take Q(a) as 2 to the power of a polynomial,
which needs one exponential and no division. The slope is that approximation's exact derivative.
"""

import triton.language as tl

from model.backends.triton.tiles import inlined

_LN2 = tl.constexpr(0.69314718)


@inlined
def _tail_and_factor(
    a: tl.tensor,
    c1: tl.constexpr,
    c2: tl.constexpr,
    c3: tl.constexpr,
    c4: tl.constexpr = None,
    c5: tl.constexpr = None,
) -> tuple[tl.tensor, tl.tensor]:
    """Return Q(a) = 2^P(a), and the factor 1 + ln 2 · a P′(a) that makes it the slope at −a.

    P(a) is −1 + c1 a + c2 a² + …. Its last coefficient must be negative, so that the tail vanishes.
    """
    if c4 is None:
        power = c2 + a * c3
        factor = 2 * _LN2 * c2 + a * (3 * _LN2 * c3)
    else:
        power = c2 + a * (c3 + a * (c4 + a * c5))
        factor = 2 * _LN2 * c2 + a * (3 * _LN2 * c3 + a * (4 * _LN2 * c4 + a * (5 * _LN2 * c5)))
    return tl.exp2(a * (c1 + a * power) - 1), 1 + a * (_LN2 * c1 + a * factor)


@inlined
def activation(x: tl.tensor, net: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the value and the slope.

    The coefficients are minimax fits. They leave GELU and its slope within 2e-6 or, in bf16, whose
    own rounding is coarser, within 4e-4.
    """
    if net.activation == "gelu":
        a = tl.abs(x)
        if net.precision == "bf16":
            tail, factor = _tail_and_factor(a, -1.1433632, -0.48187357, -0.031512447)
        else:
            tail, factor = _tail_and_factor(
                a, -1.1510554, -0.45935198, -0.052487811, 0.0073841616, -0.00052297878
            )
        value = tl.maximum(x, 0.0) - a * tail
        slope_at_minus_a = tail * factor
        slope = tl.where(x < 0, slope_at_minus_a, 1 - slope_at_minus_a)
    else:
        slope = tl.where(x > 0, 1.0, 0.0)
        value = x * slope
    return value, slope
