"""What a few yes-or-no outcomes say of a threshold, even before it is bracketed.

This is the posterior of a logistic curve, on a grid of centres and scales. It only chooses where
to sample and what to simulate. No verdict rests on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

_LAPSE = 0.01
"""The share of outcomes that go the wrong way, however far from the threshold."""
_CENTRES, _ZOOMS = 121, 3
_SCALES = np.geomspace(0.001, 1, 22)
"""As shares of the control or, where it can be negative, of its range."""
_LOG_PRIOR = -((np.log(_SCALES / 0.04) / 1.3) ** 2) / 2
"""Of the scales. Without it, a few mixed outcomes would send the next samples far away."""


class Tally(NamedTuple):
    controls: np.ndarray
    yeses: np.ndarray
    counts: np.ndarray

    @property
    def mostly_yes(self) -> np.ndarray:
        """At each control. A tie is neither this nor `mostly_no`."""
        return 2 * self.yeses > self.counts

    @property
    def mostly_no(self) -> np.ndarray:
        return 2 * self.yeses < self.counts

    @property
    def brackets_the_midpoint(self) -> bool:
        """One stray outcome does not: the midpoint may then lie anywhere beyond the controls."""
        return not (self.mostly_yes.all() or self.mostly_no.all())


class Logistic(NamedTuple):
    """Along the control's logarithm, or along the control. A falling curve's scale is negative."""

    in_logarithm: bool
    centre: np.ndarray
    scale: np.ndarray

    def chance(self, controls: np.ndarray) -> np.ndarray:
        """[control, curve]."""
        along = np.log(controls) if self.in_logarithm else controls
        return special.expit((along[:, None] - self.centre) / self.scale)

    def control(self, along: np.ndarray) -> np.ndarray:
        return np.exp(along) if self.in_logarithm else along


@dataclass(frozen=True)
class Posterior:
    tally: Tally
    curves: Logistic
    weights: np.ndarray

    @classmethod
    def of(cls, tally: Tally, limits: tuple[float, float], direction: int) -> "Posterior":
        in_logarithm = min(limits[0], tally.controls.min()) > 0
        low, high = np.log(limits) if in_logarithm else limits
        scales = direction * _SCALES * (1 if in_logarithm else high - low)
        # The threshold may lie beyond the limits, and then the limit itself must be tried.
        low, high = low - (high - low) / 10, high + (high - low) / 10
        for _ in range(_ZOOMS):
            centres = np.linspace(low, high, _CENTRES)
            pairs = np.meshgrid(centres, scales, indexing="ij")
            curves = Logistic(in_logarithm, *(each.ravel() for each in pairs))
            chances = _LAPSE + (1 - 2 * _LAPSE) * curves.chance(tally.controls)
            noes = tally.counts - tally.yeses
            likelihood = tally.yeses @ np.log(chances) + noes @ np.log1p(-chances)
            weights = special.softmax(likelihood + np.tile(_LOG_PRIOR, _CENTRES))
            below = weights.reshape(_CENTRES, -1).sum(axis=1).cumsum()
            first, last = np.searchsorted(below, [0.001, 0.999])
            low, high = centres[max(first - 1, 0)], centres[min(last + 1, _CENTRES - 1)]
        return cls(tally, curves, weights)

    @property
    def information(self) -> float:
        """The outcomes so far, each counted by its variance: 1 at the midpoint, 0 far from it."""
        chances = self.curves.chance(self.tally.controls)
        return float(self.tally.counts @ (4 * chances * (1 - chances)) @ self.weights)

    def controls_at(self, shares: np.ndarray) -> np.ndarray:
        """Where the next outcome is a yes with these chances, the curve's own doubt included."""
        curves = self.curves
        ends = curves.centre + np.multiply.outer([-8, 8], curves.scale)
        low, high = np.full(len(shares), ends.min()), np.full(len(shares), ends.max())
        for _ in range(20):
            middle = (low + high) / 2
            chances = curves.chance(curves.control(middle)) @ self.weights
            is_further = (chances < shares) == (curves.scale[0] > 0)
            low, high = np.where(is_further, middle, low), np.where(is_further, high, middle)
        return curves.control((low + high) / 2)

    @property
    def midpoint(self) -> float:
        return float(self.curves.control(self.curves.centre @ self.weights))

    def draw(self, random: np.random.Generator) -> tuple[float, float]:
        """A centre and a scale."""
        place = random.choice(len(self.weights), p=self.weights)
        return self.curves.centre[place], self.curves.scale[place]

    @property
    def doubt_of_scale(self) -> float:
        """The standard deviation of its logarithm, and no less than the grid's."""
        logarithms = np.log(np.abs(self.curves.scale))
        return float(np.hypot(np.cov(logarithms, aweights=self.weights, ddof=0) ** 0.5, 0.1))
