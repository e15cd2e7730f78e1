"""The one resampling routine. A seed is drawn for all cells at once, as cells share their seeds."""

import math

import numpy as np

from fss.stats.resampled import Resampled
from fss.stats.samples import Cell, Samples

# More seeds than this are resampled in fixed groups. A prime, so no stride of seeds shares a group.
_MAX_GROUPS = 1_999
# Blocks of five correlation times lose a tenth of the variance at their edges. A short chain gets
# shorter ones, since the longest of many cells' estimated times is itself an overestimate.
_TIMES_PER_BLOCK = (2, 5)
_ENOUGH_BLOCKS = 16
_FEWEST_BLOCKS = 4


class Bootstrap:
    def __init__(self, samples: Samples, resamples: int, correlation_time: float = 1) -> None:
        self.correlation_time = correlation_time
        shortest = min((len(cell.values) for cell in samples.cells), default=1)
        times = np.clip(shortest / _ENOUGH_BLOCKS / correlation_time, *_TIMES_PER_BLOCK)
        wanted = math.ceil(times * correlation_time) if correlation_time > 1 else 1
        self._block = max(1, min(wanted, shortest // _FEWEST_BLOCKS))
        self._independent_blocks = shortest // wanted
        groups = max(1, min(_MAX_GROUPS, -(-samples.seeds // self._block)))
        random = np.random.default_rng(0)
        self._half = random.permutation(groups) % 2
        drawn = random.multinomial(groups, np.full(groups, 1 / groups), size=resamples)
        self._weights = np.vstack([np.ones(groups), drawn])

    def independent(self, samples: Samples) -> int:
        """Independent samples in a typical cell of the poorest size, or blocks in any cell."""
        return self._independent_blocks if self.correlation_time > 1 else _typical_count(samples)

    def half(self, cell: Cell) -> np.ndarray:
        """0 or 1 for each sample: a split of the seeds that is the same in every cell."""
        return self._half[self._groups(cell)]

    def sums(self, cell: Cell, terms: np.ndarray) -> Resampled:
        """The sum over the cell's seeds of each of `terms`, which is [term, sample]."""
        groups, count = self._groups(cell), len(self._half)
        if 8 * len(groups) < count:
            return Resampled(self._weights[:, groups] @ terms.T)
        by_group = np.array([np.bincount(groups, term, count) for term in terms])
        return Resampled(self._weights @ by_group.T)

    def draw(self, cell: Cell, row: int) -> np.ndarray:
        """The cell's values in one row of `Resampled.rows`."""
        values = np.repeat(cell.values, self._weights[row, self._groups(cell)].astype(int))
        return values if len(values) > 1 else cell.values

    def _groups(self, cell: Cell) -> np.ndarray:
        return cell.seeds // self._block % len(self._half)


def _typical_count(samples: Samples) -> int:
    """Each size's median sample lies in a cell of at least this many, whatever its thin cells."""
    counts = ([len(cell.values) for cell in series.cells] for series in samples.series)
    return min((int(np.median(np.repeat(each, each))) for each in counts), default=1)
