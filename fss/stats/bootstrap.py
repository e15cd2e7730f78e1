"""The bootstrap over seeds (Efron, 1979), from which every `Resampled` statistic is computed."""

import math

import numpy as np

from fss.stats.resampled import Resampled
from fss.stats.samples import Cell, Samples

# More seeds than this are resampled in fixed groups. It is prime, so that evenly spaced seed
# numbers spread over all the groups.
_MAX_GROUPS = 1_999
# Blocks of five correlation times lose a tenth of the variance at their edges. A short chain gets
# shorter ones, since the longest of many cells' estimated times is itself an overestimate.
_TIMES_PER_BLOCK = (2, 5)
_ENOUGH_BLOCKS = 16
_FEWEST_BLOCKS = 4


class Bootstrap:
    """One fixed set of resamples of a study's seeds, stored as how often each seed is drawn.

    A seed is drawn for all cells at once, because cells share their seeds. With a
    `correlation_time` above 1, consecutive seeds are drawn together in blocks that do not overlap
    (Carlstein, 1986). The random numbers are fixed, so the same samples always give the same
    resamples.
    """

    def __init__(self, samples: Samples, resamples: int, correlation_time: float = 1) -> None:
        self.resamples = resamples
        self.correlation_time = correlation_time
        shortest = min((len(cell.values) for cell in samples.cells), default=1)
        times_per_block = np.clip(shortest / _ENOUGH_BLOCKS / correlation_time, *_TIMES_PER_BLOCK)
        wanted_block = math.ceil(times_per_block * correlation_time) if correlation_time > 1 else 1
        self._block = max(1, min(wanted_block, shortest // _FEWEST_BLOCKS))
        self._independent_blocks = shortest // wanted_block
        groups = max(1, min(_MAX_GROUPS, math.ceil(samples.seeds / self._block)))
        random = np.random.default_rng(0)
        self._half = random.permutation(groups) % 2
        drawn = random.multinomial(groups, np.full(groups, 1 / groups), size=resamples)
        self._weights = np.vstack([np.ones(groups), drawn])  # Row 0 is the data itself.

    def independent(self, samples: Samples) -> int:
        """Count the independent samples in a typical cell of the least sampled size.

        If the samples are correlated, count the independent blocks in the shortest cell instead.
        """
        if self.correlation_time > 1:
            return self._independent_blocks
        return min((series.typical_count for series in samples.series), default=1)

    def half(self, cell: Cell) -> np.ndarray:
        """Return 0 or 1 for each sample: a random split of the seeds, the same in every cell.

        `curves` uses it to take each cell's mean in two independent halves.
        """
        return self._half[self._groups(cell)]

    def sums(self, cell: Cell, terms: np.ndarray) -> Resampled:
        """Sum each of `terms`, given as [term, sample], over the cell's seeds in every resample."""
        groups = self._groups(cell)
        count = len(self._half)
        if 8 * len(groups) < count:  # Both ways give the same sums. This one suits a sparse cell.
            return Resampled(self._weights[:, groups] @ terms.T)
        by_group = np.array([np.bincount(groups, term, count) for term in terms])
        return Resampled(self._weights @ by_group.T)

    def draw(self, cell: Cell, row: int) -> np.ndarray:
        """Return the cell's values as they are drawn in one row of `Resampled.rows`.

        If that resample has fewer than two of them, return the cell's original values.
        """
        values = np.repeat(cell.values, self._weights[row, self._groups(cell)].astype(int))
        return values if len(values) > 1 else cell.values

    def _groups(self, cell: Cell) -> np.ndarray:
        """Return, for each sample, the index of the group of seeds with which it is drawn."""
        return cell.seeds // self._block % len(self._half)
