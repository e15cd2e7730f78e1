"""Fits of a threshold's midpoint against size, to tell if it nears a limit or keeps moving."""

from dataclasses import dataclass

import numpy as np

from fss.stats import fits
from fss.stats.resampled import Resampled
from fss.stats.size_trends import BySize, Misfit, Tested

LIMIT, POWER, LOG_OVER_SIZE, LOG_POWER = "limit", "power", "ln n / n", "power of ln n"
SHIFTED_LOG_OVER_SIZE = "(a + b ln n) / n"
_APPROACHES = np.geomspace(0.3, 3, 47)
"""The values of b tried in limit + a·size^(−b), from just under mean-field percolation's 1/3.

With a slower approach, no range of sizes could tell one limit from another.
"""
_ZOOM = np.linspace(-1, 1, 21)


@dataclass(frozen=True)
class SizeLaws:
    """Five laws in the size n, fitted by weighted least squares with free exponents.

    They are limit + a·n^(−b), a·n^b, a·ln n / n, a·(ln n)^b and (a + b·ln n) / n. The last three
    are fitted only if every size is above 1.
    """

    limit: Tested
    """The limit of the first law, which is 0 if the values fall as a power of size."""
    exponent: Tested
    """The b of the power law."""
    misfits: dict[str, Misfit]
    aic: dict[str, float]
    """Each law's AIC, χ² + 2k (Akaike, 1974), less the best law's.

    If even the best law misses by more than the errors allow, χ² is scaled down to that scatter.
    """
    fitted: dict[str, np.ndarray]
    """Each law's values at the sizes."""

    @classmethod
    def of(cls, measured: BySize) -> "SizeLaws":
        """Fit every law to positive values at three sizes or more."""
        n, count = measured.sizes, len(measured.sizes)
        limit, approach = fit_approach(measured)
        (_, exponent), of_power = BySize(n, fits.log(measured.values), measured.freedoms).fit(
            1, np.log(n)
        )
        laws = {LIMIT: (approach, 3), POWER: (_power_of(n, measured), 2)}
        if n.min() > 1:
            laws[LOG_OVER_SIZE] = _sum_of([np.log(n) / n], measured), 1
            laws[LOG_POWER] = _power_of(np.log(n), measured), 2
            laws[SHIFTED_LOG_OVER_SIZE] = _sum_of([1 / n, np.log(n) / n], measured), 2
        misfits = {}
        for name, (fitted, parameters) in laws.items():
            residuals = (measured.values.value - fitted) / measured.errors
            misfits[name] = Misfit(float(residuals @ residuals), count - parameters)
        scatter = min((x for x in misfits.values() if x.freedom > 0), key=lambda x: x.reduced)
        aic = {
            name: each.chi_squared / max(1, scatter.reduced) + 2 * (count - each.freedom)
            for name, each in misfits.items()
        }
        return cls(
            limit.allowing_for(scatter),
            exponent.allowing_for(of_power),
            misfits,
            {name: value - min(aic.values()) for name, value in aic.items()},
            {name: fitted for name, (fitted, _) in laws.items()},
        )


def _sum_of(terms: list[np.ndarray], measured: BySize) -> np.ndarray:
    multiples, _ = measured.fit(*terms)
    return np.array([each.statistic.value for each in multiples]) @ terms


def _power_of(x: np.ndarray, measured: BySize) -> np.ndarray:
    logarithms = BySize(measured.sizes, fits.log(measured.values), measured.freedoms)
    return np.exp(_sum_of([np.ones(len(x)), np.log(x)], logarithms))


def fit_approach(measured: BySize) -> tuple[Tested, np.ndarray]:
    """Fit limit + a·size^(−b). Return the limit, and the values fitted to the data.

    The exponent is searched on a grid, and again on a finer one around the data's best.
    """
    errors, exponents = measured.errors, _APPROACHES
    targets = (measured.values.rows / errors).T
    for _ in range(2):
        terms = (measured.sizes / measured.sizes.min()) ** -exponents[:, None]
        designs = np.stack([np.ones_like(terms), terms], axis=-1) / errors[:, None]
        solvers = np.linalg.pinv(designs)
        solutions = solvers @ targets  # [b, the limit and a, row]
        fitted = designs @ solutions
        best = Resampled(((fitted - targets) ** 2).sum(axis=1).argmin(axis=0))
        finer = exponents[best.value] * (_APPROACHES[1] / _APPROACHES[0]) ** _ZOOM
        exponents = np.r_[_APPROACHES, finer.clip(_APPROACHES[0], _APPROACHES[-1])]
    freedom = measured.freedom_of(solvers[best.value, 0] / errors)
    return Tested(Resampled(solutions[:, 0].T).at(best), freedom), fitted[best.value, :, 0] * errors
