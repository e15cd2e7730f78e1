"""The posterior of one size's threshold, which works even before the outcomes bracket it.

The chance of a yes is λ + (1 − 2λ) · expit((x − centre) / scale), where λ is a fixed lapse rate,
and x is the control's logarithm or, if the control can be 0 or less, the control. The posterior is
computed on a grid of centres and scales, with a prior that is flat in the centre and log-normal in
the scale. It only chooses where to sample and what to simulate. No verdict rests on it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

_LAPSE = 0.01
"""The lapse rate: the share of outcomes that go the wrong way, however far from the threshold."""
_CENTRES, _ZOOMS = 121, 3
_SCALES = np.geomspace(0.001, 1, 22)
"""The first scales to try, as shares of the control or, if it can be 0 or less, of its range."""
_USUAL_SCALE, _LOG_SCALE_SPREAD = 0.04, 1.3
"""The prior of the scales. Without it, a few mixed outcomes would send new samples far away."""
_BEST_FOR_A_WIDTH = 0.439
"""The greatest value of q (1 − q) logit(q)², which it takes at chances of 8% and 92%."""


class Tally(NamedTuple):
    """One size's outcomes: at each control, the number of yeses out of `counts`."""

    controls: np.ndarray
    yeses: np.ndarray
    counts: np.ndarray

    @property
    def mostly_yes(self) -> np.ndarray:
        """Whether most outcomes are yeses, at each control. A tie is not `mostly_no` either."""
        return 2 * self.yeses > self.counts

    @property
    def mostly_no(self) -> np.ndarray:
        return 2 * self.yeses < self.counts

    @property
    def brackets_the_midpoint(self) -> bool:
        """False if every control has the same majority.

        One stray outcome is not enough, since the midpoint may then lie anywhere beyond the
        controls.
        """
        return not (self.mostly_yes.all() or self.mostly_no.all())


class Logistic(NamedTuple):
    """A set of logistic curves, one for each element of `centre` and `scale`."""

    in_logarithm: bool
    """Whether centres and scales are measured along the control's logarithm."""
    centre: np.ndarray
    scale: np.ndarray
    """It is negative for a falling curve."""

    def chance(self, controls: np.ndarray) -> np.ndarray:
        """Return the chance of a yes, without lapses, as [control, curve]."""
        return special.expit(self.logit(controls))

    def logit(self, controls: np.ndarray) -> np.ndarray:
        along = np.log(controls) if self.in_logarithm else controls
        return (along[:, None] - self.centre) / self.scale

    def control(self, along: np.ndarray) -> np.ndarray:
        """Convert positions along the curves' axis to controls."""
        return np.exp(along) if self.in_logarithm else along


@dataclass(frozen=True)
class Posterior:
    """A grid of logistic curves, with the posterior probability of each in `weights`."""

    tally: Tally
    curves: Logistic
    weights: np.ndarray

    @classmethod
    def of(cls, tally: Tally, limits: tuple[float, float], direction: int) -> "Posterior":
        """Compute the posterior, zooming its grid in on where its mass lies.

        `limits` are the least and the greatest control that can be sampled. `direction` is 1 if
        yeses grow with the control, and −1 if they fall.
        """
        in_logarithm = min(limits[0], tally.controls.min()) > 0
        low, high = np.log(limits) if in_logarithm else limits
        shares, unit = _SCALES, direction * (1 if in_logarithm else high - low)
        # The threshold may lie beyond the limits, and then the limit itself must be tried.
        low, high = low - (high - low) / 10, high + (high - low) / 10
        for _ in range(_ZOOMS):
            centres = np.linspace(low, high, _CENTRES)
            pairs = np.meshgrid(centres, unit * shares, indexing="ij")
            curves = Logistic(in_logarithm, *(each.ravel() for each in pairs))
            chances = _LAPSE + (1 - 2 * _LAPSE) * curves.chance(tally.controls)
            noes = tally.counts - tally.yeses
            log_likelihood = tally.yeses @ np.log(chances) + noes @ np.log1p(-chances)
            log_prior = -((np.log(shares / _USUAL_SCALE) / _LOG_SCALE_SPREAD) ** 2) / 2
            weights = special.softmax(log_likelihood + np.tile(log_prior, _CENTRES))
            table = weights.reshape(_CENTRES, -1)
            low, high = _bulk(centres, table.sum(axis=1))
            shares = np.geomspace(*_bulk(shares, table.sum(axis=0)), len(_SCALES))
        return cls(tally, curves, weights)

    @cached_property
    def information(self) -> float:
        """The sum over all outcomes of their `worth` for the midpoint."""
        return float(self.tally.counts @ self.worth(self.tally.controls))

    def worth(self, controls: np.ndarray, for_width: bool = False) -> np.ndarray:
        """Return how much an outcome at each control tells, against one at the best place.

        It is the posterior mean of the Fisher information. With q as the chance of a yes, that goes
        as q (1 − q) for the midpoint, and as q (1 − q) logit(q)² for the width.
        """
        logits = self.curves.logit(controls)
        variances = special.expit(logits) * special.expit(-logits)
        factor = logits**2 / _BEST_FOR_A_WIDTH if for_width else 4
        return (variances * factor) @ self.weights

    def controls_at(self, shares: np.ndarray) -> np.ndarray:
        """Find, by bisection, the controls at which the predictive chance of a yes is `shares`."""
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
        """The control at the posterior mean of the centre."""
        return float(self.curves.control(self.curves.centre @ self.weights))

    def draw(self, random: np.random.Generator) -> tuple[float, float]:
        """Draw a centre and a scale from the posterior."""
        index = random.choice(len(self.weights), p=self.weights)
        return self.curves.centre[index], self.curves.scale[index]

    @property
    def log_scale_error(self) -> float:
        """The posterior standard deviation of ln |scale|."""
        logarithms = np.log(np.abs(self.curves.scale))
        return float(np.cov(logarithms, aweights=self.weights, ddof=0) ** 0.5) or 1e-3


def _bulk(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the two of these ascending values that enclose nearly all of the weight."""
    first, last = np.searchsorted(weights.cumsum(), [0.001, 0.999])
    return values[max(first - 1, 0)], values[min(last + 1, len(values) - 1)]
