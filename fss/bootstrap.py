"""The one resampling routine, and values that carry its uncertainty.

Every statistic in `fss` is an array whose first axis runs over resamples, with the data
themselves in row 0. A seed is drawn for all cells at once, because cells share their seeds.
"""

import math
from dataclasses import dataclass

import numpy as np

from fss.samples import Cell, Samples

# More seeds than this are resampled in fixed groups. A prime, so no stride of seeds shares a group.
_MAX_GROUPS = 1_999
# Blocks of five correlation times lose a tenth of the variance at their edges. A short chain gets
# shorter ones, since the longest of many cells' estimated times is itself an overestimate.
_TIMES_PER_BLOCK = (2, 5)
_ENOUGH_BLOCKS = 16
_FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


class Bootstrap:
    def __init__(self, samples: Samples, resamples: int, correlation_time: float = 1) -> None:
        self.correlation_time = correlation_time
        shortest = min((len(cell.values) for cell in samples.cells), default=1)
        times = np.clip(shortest / _ENOUGH_BLOCKS / correlation_time, *_TIMES_PER_BLOCK)
        wanted = math.ceil(times * correlation_time) if correlation_time > 1 else 1
        self._block = max(1, min(wanted, shortest // _FEWEST_BLOCKS))
        self.independent = shortest // wanted
        """Independent samples, or blocks of them, in the poorest cell."""
        groups = max(1, min(_MAX_GROUPS, -(-samples.seeds // self._block)))
        random = np.random.default_rng(0)
        self._half = random.permutation(groups) % 2
        drawn = random.multinomial(groups, np.full(groups, 1 / groups), size=resamples)
        self._weights = np.vstack([np.ones(groups), drawn])

    def half(self, cell: Cell) -> np.ndarray:
        """0 or 1 for each sample: a split of the seeds that is the same in every cell."""
        return self._half[self._groups(cell)]

    def sums(self, cell: Cell, terms: np.ndarray) -> np.ndarray:
        """[resample, k]: sums over the cell's resampled seeds of `terms`, which is [k, sample]."""
        groups, count = self._groups(cell), len(self._half)
        if 8 * len(groups) < count:
            return self._weights[:, groups] @ terms.T
        return self._weights @ np.array([np.bincount(groups, term, count) for term in terms]).T

    def draw(self, cell: Cell, row: int) -> np.ndarray:
        """The cell's values in one resample."""
        values = np.repeat(cell.values, self._weights[row, self._groups(cell)].astype(int))
        return values if len(values) > 1 else cell.values

    def _groups(self, cell: Cell) -> np.ndarray:
        return cell.seeds // self._block % len(self._half)


def estimate(statistic: np.ndarray) -> Estimate | None:
    """Row 0 with its percentile interval, which is stretched to hold it. None if undefined."""
    value, defined = float(statistic[0]), statistic[1:][np.isfinite(statistic[1:])]
    if not math.isfinite(value) or len(defined) < 2:
        return None
    low, high = np.quantile(defined, [0.025, 0.975])
    return Estimate(value, min(float(low), value), max(float(high), value))


def standard_error(statistic: np.ndarray) -> np.ndarray:
    return statistic[1:].std(axis=0, ddof=1)


def z_score(statistic: np.ndarray) -> np.ndarray:
    """Each row in units of the standard error. A difference of mere rounding scores 0."""
    floor = max(1e-9 * float(np.abs(statistic[0]).max()), 1e-300)
    return statistic / np.maximum(standard_error(statistic), floor)
