"""Whether the judged value depends on the control at all. No transition can do without that."""

import numpy as np
from scipy import stats

from fss.stats.resampled import stack
from fss.stats.samples import Series
from fss.verdict.conclusions import Dependence
from fss.verdict.study import Study

_MOST_SAMPLES = 2_000
"""Of each size, the test takes about this many samples at most, evenly spaced in each cell."""


def measure(study: Study) -> Dependence | None:
    """Return the dependence, or None if no size has two controls."""
    curves = [curve for curve in study.every_curve if len(curve.controls) > 1]
    if not curves:
        return None
    change = stack(curve.mean[-1] - curve.mean[0] for curve in curves).mean()
    random = np.random.default_rng(0)
    strengths = np.sum([_strengths(curve.series, study, random) for curve in curves], axis=0)
    p_value = np.mean(strengths >= strengths[0] - 1e-9)  # The first is the data's, and ties count.
    return Dependence(change.interval, float(p_value))


def _strengths(series: Series, study: Study, random: np.random.Generator) -> np.ndarray:
    """Measure one size's dependence in the data, and then in each shuffle.

    It adds Kruskal and Wallis's statistic, which sees a peak too, to that of a steady trend. Both
    use ranks, so that a few collapsed seeds cannot decide.
    """
    total = sum(len(cell.values) for cell in series.cells)
    correlation_time = study.bootstrap.correlation_time
    independent_stride = 1 if correlation_time <= 1 else 2 * correlation_time
    stride = int(np.ceil(max(total / _MOST_SAMPLES, independent_stride)))
    cells = [cell.values[::stride] for cell in series.cells]
    counts = np.array([len(values) for values in cells])
    ranks = stats.rankdata(np.concatenate(cells))
    ranks = (ranks - ranks.mean()) / (ranks.std() or 1)
    shuffled = random.permuted(np.tile(ranks, (study.bootstrap.resamples, 1)), axis=1)
    sums = np.add.reduceat(np.vstack([ranks, shuffled]), counts.cumsum() - counts, axis=1)
    places = np.arange(len(cells)) - np.average(np.arange(len(cells)), weights=counts)
    trend = (sums @ places) ** 2 / (counts @ places**2)
    kruskal_wallis = (sums**2 / counts).sum(axis=1)
    degrees_of_freedom = len(cells) - 1
    return trend + kruskal_wallis / np.sqrt(degrees_of_freedom)  # Both then vary alike by chance.
