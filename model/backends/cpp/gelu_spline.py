"""GELU as 32 cubics, whose coefficients the C++ kernels look up in registers.

The value (relative to |x|) and the slope are within 3e-4 of the exact ones. Both are then rounded
to bf16, which can cost over ten times that.
"""

import numpy as np
from scipy.special import ndtr

from model.backends.gelu import exact_slope

SPACING = 9 / 32


def cubics() -> np.ndarray:
    """Return the coefficients [power of x, piece]. Piece i starts at (i - 16) · SPACING.

    Each has GELU's value and slope at both its ends, but the first is 0 and the last is x.
    """
    knots = np.arange(-15, 16)[:, None] * SPACING
    powers = np.arange(4)
    terms = np.stack([knots**powers, powers * knots ** np.maximum(powers - 1, 0)], axis=1)
    wanted = np.stack([knots * ndtr(knots), exact_slope(knots)], axis=1)
    inner = np.linalg.solve(*(np.hstack([at[:-1], at[1:]]) for at in (terms, wanted)))
    return np.vstack([[0, 0, 0, 0], inner[..., 0], [0, 1, 0, 0]]).T
