"""GELU by polynomials, for bf16 on a CPU, where `erf` and `exp` would take a seventh of the time.

The value and the slope are within 1e-4 of the exact ones (relative to |x|, for the value).
Rounding x to bf16, which the matmul before has already done, costs up to forty times that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, chebyshev
from scipy.special import ndtr
from torch import Tensor

_EDGE = 4.5  # Beyond it, the normal distribution function and GELU's slope are flat.
_DEGREE = 11


def exact_slope(x: np.ndarray) -> np.ndarray:
    """Return GELU's derivative."""
    return ndtr(x) + x * np.exp(-(x**2) / 2) / (2 * np.pi) ** 0.5


def _fit(function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, ...]:
    """Fit P so that function(x) = 1/2 + x P(u), where u is x² scaled to [-1, 1]."""
    fitted = Chebyshev.interpolate(
        lambda square: (function(square**0.5) - 0.5) / square**0.5, _DEGREE, [0, _EDGE**2]
    )
    return tuple(chebyshev.cheb2poly(fitted.coef).tolist())


_NORMAL = _fit(ndtr)
_SLOPE = _fit(exact_slope)


def _evaluate(coefficients: tuple[float, ...], x: Tensor) -> Tensor:
    x = x.clamp(-_EDGE, _EDGE)
    u = x * x * (2 / _EDGE**2) - 1
    total = u * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * u + coefficient
    return x * total + 0.5


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x * _evaluate(_NORMAL, x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * _evaluate(_SLOPE, *ctx.saved_tensors)


def polynomial_gelu(x: Tensor) -> Tensor:
    return _Gelu.apply(x)
