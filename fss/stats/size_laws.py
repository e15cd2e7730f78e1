"""Fits of a threshold's midpoint against size, to tell if it nears a limit or keeps moving."""

from dataclasses import dataclass

import numpy as np

from fss.stats import fits
from fss.stats.resampled import Resampled

LIMIT, POWER, LOG_OVER_SIZE, LOG_POWER = "limit", "power", "ln n / n", "power of ln n"
_APPROACHES = np.geomspace(0.3, 3, 25)
"""The values of b tried in limit + a·size^(−b), from just under mean-field percolation's 1/3."""


@dataclass(frozen=True)
class SizeLaws:
    """Four laws in the size n, fitted by weighted least squares and compared by AIC.

    They are limit + a·n^(−b), a·n^b, a·ln n / n and a·(ln n)^b. The last two are fitted only if
    every size is above 1.
    """

    limit: Resampled
    """The limit of the first law, whether or not that law is the best."""
    aic: dict[str, float]
    """Each law's AIC, χ² + 2k (Akaike, 1974), less the best law's."""
    fitted: dict[str, np.ndarray]
    """Each law's values at the sizes."""

    @classmethod
    def of(cls, sizes: np.ndarray, y: Resampled) -> "SizeLaws":
        """Fit every law to `y`, which is a vector over three sizes or more."""
        errors = np.maximum(y.error, 1e-9 * y.value)
        limit, approach = _approach(sizes, y, errors)
        log_y, relative, ones = np.log(y.value), errors / y.value, np.ones(len(sizes))

        def in_logarithms(terms: list[np.ndarray], known: np.ndarray | float = 0) -> np.ndarray:
            design = np.transpose(terms)
            solution = np.linalg.pinv(design / relative[:, None]) @ ((log_y - known) / relative)
            return np.exp(known + design @ solution)

        laws = {LIMIT: (approach, 3), POWER: (in_logarithms([ones, np.log(sizes)]), 2)}
        if sizes.min() > 1:
            laws[LOG_OVER_SIZE] = in_logarithms([ones], np.log(np.log(sizes) / sizes)), 1
            laws[LOG_POWER] = in_logarithms([ones, np.log(np.log(sizes))]), 2
        misfits = {k: (((y.value - fitted) / errors) ** 2).sum() for k, (fitted, _) in laws.items()}
        # The values may miss every law by more than their errors, as those of different primes do.
        # The errors are then scaled up to that scatter. Here n is a law's number of parameters.
        scatter = min(misfits[k] / (len(sizes) - n) for k, (_, n) in laws.items() if n < len(sizes))
        aic = {k: misfits[k] / max(1, scatter) + 2 * n for k, (_, n) in laws.items()}
        return cls(
            fits.widened(limit, scatter),
            {name: float(value - min(aic.values())) for name, value in aic.items()},
            {name: fitted for name, (fitted, _) in laws.items()},
        )


def _approach(sizes: np.ndarray, y: Resampled, errors: np.ndarray) -> tuple[Resampled, np.ndarray]:
    """Fit limit + a·size^(−b). Return the limit, and the values fitted to the data."""
    terms = (sizes / sizes.min()) ** -_APPROACHES[:, None]
    designs = np.stack([np.ones_like(terms), terms], axis=-1) / errors[:, None]
    targets = (y.rows / errors).T
    solutions = np.linalg.pinv(designs) @ targets  # [b, the limit and a, row]
    fitted = designs @ solutions
    best = Resampled(((fitted - targets) ** 2).sum(axis=1).argmin(axis=0))
    return Resampled(solutions[:, 0].T).at(best), fitted[best.value, :, 0] * errors
