"""Weighted fits of a quantity against size, with the degrees of freedom that their tests have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from fss.stats.resampled import Resampled

_CHANCE_SCATTER = 0.5
"""With a few sizes, χ² / freedom often passes 1 by this much although the errors are right."""


@dataclass(frozen=True)
class Tested:
    """A statistic whose distance from a value, in standard errors, follows Student's t."""

    statistic: Resampled
    freedom: float

    def is_below(self, value: float, alpha: float) -> bool:
        """Tell whether the statistic is significantly below `value`, in a one-sided test."""
        return bool((self.statistic - value).z_score.value < -stats.t.isf(alpha, self.freedom))

    def is_above(self, value: float, alpha: float) -> bool:
        return Tested(-self.statistic, self.freedom).is_below(-value, alpha)

    def allowing_for(self, misfit: "Misfit") -> "Tested":
        """Widen the error to the sizes' scatter about their fit, if that exceeds their errors.

        The variance grows by the factor φ = χ² / freedom (Birge, 1932), less `_CHANCE_SCATTER`. Its
        added share, 1 − 1/φ, is known only from the fit's few degrees of freedom, so the two parts'
        freedoms are combined by the rule of Satterthwaite (1946).
        """
        if (factor := misfit.reduced - _CHANCE_SCATTER) <= 1:
            return self
        freedom = 1 / (factor**-2 / self.freedom + (1 - 1 / factor) ** 2 / misfit.freedom)
        centre = self.statistic.value
        return Tested(centre + (self.statistic - centre) * factor**0.5, freedom)


@dataclass(frozen=True)
class Misfit:
    """How well a law fits some values: its χ², and the values that it has beyond its parameters."""

    chi_squared: float
    freedom: int

    @property
    def reduced(self) -> float:
        """χ² for each degree of freedom, or 0 if there is none."""
        return self.chi_squared / self.freedom if self.freedom > 0 else 0

    @property
    def p_value(self) -> float:
        """The chance of a worse fit if the law is true. It is 1 if any values would fit."""
        return float(stats.chi2.sf(self.chi_squared, self.freedom)) if self.freedom > 0 else 1


@dataclass(frozen=True)
class BySize:
    """A measurement at each of several sizes. Each counts by the inverse of its variance.

    So a size with few samples has little say, in a fit and in its degrees of freedom alike.
    """

    sizes: np.ndarray
    values: Resampled
    freedoms: np.ndarray
    """The degrees of freedom of each size's standard error."""

    @cached_property
    def errors(self) -> np.ndarray:
        return np.maximum(self.values.error, 1e-9 * np.abs(self.values.value).max())

    def fit(self, *terms: np.ndarray | float) -> tuple[list[Tested], Misfit]:
        """Fit a sum of multiples of `terms` by least squares. Return them, and the misfit."""
        design = np.column_stack([np.broadcast_to(term, self.sizes.shape) for term in terms])
        solver = np.linalg.pinv(design / self.errors[:, None]) / self.errors
        residuals = (self.values.value - design @ solver @ self.values.value) / self.errors
        multiples = [Tested(self.values.dot(row), self.freedom_of(row)) for row in solver]
        return multiples, Misfit(float(residuals @ residuals), len(self.sizes) - len(terms))

    def freedom_of(self, coefficients: np.ndarray) -> float:
        """Return Satterthwaite's degrees of freedom for this weighted sum of the values."""
        variances = (coefficients * self.errors) ** 2 + 1e-150
        shares = variances / variances.sum()
        return float(1 / (shares**2 / self.freedoms).sum())
