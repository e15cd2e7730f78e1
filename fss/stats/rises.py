"""Where a measured curve passes from 0 to 1, with no assumption about its shape."""

import numpy as np

from fss.stats.resampled import Resampled, where

MIDDLE, LOWER, UPPER = (0.3, 0.7), (0.1, 0.4), (0.6, 0.9)
"""Bands of levels about a half, a quarter and three quarters."""


def passage(x: np.ndarray, y: Resampled, band: tuple[float, float] = MIDDLE) -> Resampled:
    """Return the x at which a rising curve passes a level, averaged over a band of levels.

    The curve is straight between its points, and `x` may run either way. The average is an area
    under the curve, so it needs no rule for a noisy curve that passes a level several times. A
    level that the curve never passes counts at the end of `x`.
    """
    low, high = band
    height = (y - low) / (high - low)
    within = height.at_least(0).at_most(1)
    integral = within**2 / 2 + (height - 1).at_least(0)
    is_flat = abs(height.diff()) < 1e-9
    means = where(is_flat, within[1:], integral.diff() / where(is_flat, 1, height.diff()))
    return x[-1] - means.dot(np.diff(x))


def resolution(x: np.ndarray, y: np.ndarray) -> float:
    """Estimate the standard error of a passage that comes from the spacing of the points.

    A curve that jumps between two points may do so anywhere between them, which gives their
    distance over √12. The error fades quickly as the rise spreads over more points.
    """
    return float((np.abs(np.diff(y.clip(0, 1))) ** 3 * np.abs(np.diff(x))).max() / 12**0.5)
