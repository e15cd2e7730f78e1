"""Data collapse: m = size^(−β/ν) · F((control − critical) · size^(1/ν)).

The quality of a collapse is the mean squared distance, in standard errors, from each point to the
other sizes' curves, after Houdayer and Hartmann. It is near 1 when only noise separates them.
"""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import optimize

from fss.stats.resampled import Resampled
from observables.support.errors import UserError

PARAMETERS = ("critical", "inv_nu", "beta_over_nu")
Window = tuple[float, float]

_INV_NU_LIMITS, _BETA_LIMITS = (0.02, 8.0), (-4.0, 4.0)
_STARTS = 3


@dataclass(frozen=True)
class Points:
    """Means and their errors, sorted by size and then control."""

    size: np.ndarray
    control: np.ndarray
    mean: np.ndarray
    error: np.ndarray

    def scaled(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        critical, inv_nu, beta_over_nu = parameters
        stretch = self.size**beta_over_nu
        return (
            (self.control - critical) * self.size**inv_nu,
            self.mean * stretch,
            self.error * stretch,
        )


@dataclass(frozen=True)
class Collapse:
    parameters: Resampled
    """In the order of `PARAMETERS`."""
    quality: float
    at_limit: bool
    """Whether the search ended against one of its bounds, which makes the result meaningless."""


class _Quality:
    def __init__(self, points: Points, window: Window | None) -> None:
        self.points, self._window = points, window or (-np.inf, np.inf)
        edges = np.append(np.unique(points.size, return_index=True)[1], len(points.size))
        self._sizes = [slice(a, b) for a, b in pairwise(edges)]
        # Without a floor, the best "collapse" is one in which hardly any curves overlap.
        self._fewest = 2 * len(self._sizes) if window else len(points.size) / 2

    def __call__(self, parameters: np.ndarray) -> float:
        misfit, _ = self._measure(parameters)
        return misfit

    def unexplained(self, parameters: np.ndarray) -> float:
        """The misfit over the master curve's own variation, to choose between distant minima.

        Far from the transition, flat curves collapse trivially, and often better than the true one.
        """
        misfit, variation = self._measure(parameters)
        return misfit / (1 + variation)

    def _measure(self, parameters: np.ndarray) -> tuple[float, float]:
        x, y, dy = self.points.scaled(parameters)
        weight, total = np.zeros((2, len(x)))
        for own in self._sizes:
            there = np.interp(x, x[own], y[own])
            inverse = np.interp(x, x[own], dy[own], left=np.inf, right=np.inf) ** -2.0
            inverse[own] = 0
            weight += inverse
            total += inverse * there
        used = (weight > 0) & (x >= self._window[0]) & (x <= self._window[1])
        if used.sum() < self._fewest:
            return np.inf, 0
        master, precision = total[used] / weight[used], 1 / (dy[used] ** 2 + 1 / weight[used])
        variation = (master - master @ precision / precision.sum()) ** 2
        return (y[used] - master) ** 2 @ precision / len(master), variation @ precision / len(
            master
        )


def collapse(
    points: Points, resampled_means: np.ndarray, window: Window | None, fixed: dict[str, float]
) -> Collapse:
    """A grid search, Nelder–Mead from its best points, and again for each resample of the means."""
    if len(np.unique(points.size)) < 2:
        raise UserError("a collapse needs at least two sizes")
    if window and not window[0] < window[1]:
        raise UserError("the window's first end must be below its second")
    controls = points.control
    axes = [
        np.unique(np.quantile(controls, np.linspace(0.02, 0.98, 17))),
        np.geomspace(0.15, 3, 9),
        np.array([-0.5, -0.1, 0, 0.1, 0.25, 0.5, 1]),
    ]
    axes = [
        np.array([fixed[n]]) if n in fixed else x for n, x in zip(PARAMETERS, axes, strict=True)
    ]
    free = np.array([name not in fixed for name in PARAMETERS])
    bounds = np.array([(controls.min(), controls.max()), _INV_NU_LIMITS, _BETA_LIMITS])
    for name, (low, high) in zip(PARAMETERS, bounds, strict=True):
        if not low <= fixed.get(name, low) <= high:
            raise UserError(f"{name} = {fixed[name]:g} is outside its limits, {low:g} to {high:g}")
    steps = np.array([controls.std() / 10, 0.1, 0.05])

    def descend(quality: _Quality, start: np.ndarray, scale: float) -> np.ndarray:
        def place(offsets: np.ndarray) -> np.ndarray:
            point = start.copy()
            point[free] = (start[free] + offsets * steps[free]).clip(*bounds[free].T)
            return point

        if not free.any() or not np.isfinite(quality(start)):
            return start
        simplex = scale * np.vstack([np.zeros(free.sum()), np.eye(free.sum())])
        options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": np.inf, "maxfev": 400}
        found = optimize.minimize(
            lambda offsets: quality(place(offsets)),
            simplex[0],
            method="Nelder-Mead",
            options=options,
        )
        return place(found.x)

    quality = _Quality(points, window)
    starts = sorted(map(np.array, product(*axes)), key=quality.unexplained)[:_STARTS]
    best = min(
        (descend(quality, descend(quality, s, 1), 0.3) for s in starts), key=quality.unexplained
    )
    if not np.isfinite(quality(best)):
        raise UserError(
            "the sizes' curves do not overlap in enough points; widen the window or grid"
        )
    rows = [best]
    for means in resampled_means:
        resampled = Points(points.size, controls, means, points.error)
        rows.append(descend(_Quality(resampled, window), best, 0.3))
    at_limit = np.isclose(best[:, None], bounds)[free].any()
    return Collapse(Resampled(np.array(rows)), quality(best), bool(at_limit))
