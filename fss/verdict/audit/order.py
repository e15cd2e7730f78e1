"""The audited order of a transition: do two phases coexist, or does the distribution narrow?"""

from dataclasses import dataclass

import numpy as np

from fss.stats import fits, modality
from fss.stats.curves import Curve
from fss.stats.modality import Dip
from fss.stats.resampled import Resampled, stack, where
from fss.verdict.findings import Coexistence
from fss.verdict.paper.links import critical_cells
from fss.verdict.study import Study


@dataclass(frozen=True)
class Modes:
    """One size's most nearly bimodal cell."""

    size: float
    cell: int
    """Its index among the size's controls."""
    dip: Dip
    """Its dip test, with a p-value that allows for the choice among the size's cells."""
    separation: Resampled
    """The distance between the means of the two groups."""
    depth: Resampled
    """The valley's depth: 0 if it is as full as the lesser group, and 1 if it is empty."""


def modes_of(study: Study, curve: Curve) -> Modes:
    """Find one size's most nearly bimodal cell near the peak, and split it into two groups.

    That is the cell with the least p-value in the dip test (Hartigan and Hartigan, Ann. Statist.
    13, 70, 1985), since the statistic itself favours small cells. The p-value is multiplied by
    the number of cells tried (Bonferroni's correction). Correlated samples are thinned first,
    because the test assumes independent ones.
    """
    cells, thinning = curve.series.cells, round(study.bootstrap.correlation_time)
    dips = {i: modality.dip(cells[i].values[::thinning]) for i in critical_cells(curve)}
    best = min(dips, key=lambda i: (dips[i].p_value, -dips[i].statistic))
    dip = Dip(dips[best].statistic, min(1, len(dips) * dips[best].p_value))
    x = cells[best].values
    upper = x > modality.best_split(x)
    if upper.all() or not upper.any():
        nothing = curve.mean[best].map(np.zeros_like)
        return Modes(curve.size, best, dip, nothing, nothing)
    low, high = x[~upper].mean(), x[upper].mean()
    thirds = [np.abs(x - centre) <= (high - low) / 6 for centre in (low, (low + high) / 2, high)]
    terms = np.array([~upper, np.where(upper, 0, x), upper, np.where(upper, x, 0), *thirds])
    n_low, sum_low, n_high, sum_high, left, middle, right = study.bootstrap.sums(cells[best], terms)
    distance = sum_high / n_high.at_least(1) - sum_low / n_low.at_least(1)
    separation = where((n_low > 0) & (n_high > 0), distance, 0)
    # Counting one more in the middle keeps a few outliers from passing for a mode.
    depth = (1 - (middle + 1) / left.at_most(right).at_least(1)).at_least(0)
    return Modes(curve.size, best, dip, separation, depth)


def orders(study: Study, resolved: Resampled) -> tuple[Resampled, Coexistence]:
    """Return the order that a transition would have, in every resample, and the finding.

    First order needs a significant dip, a valley that deepens with size or is already empty, and
    modes that stay apart. Continuous needs a distribution that keeps narrowing without nearing two
    points, on a grid that is `resolved`, or too fine to hide a jump.
    """
    sizes, upper, alpha, limit = study.sizes, study.upper, study.rules.alpha, study.z_limit()
    modes = [modes_of(study, curve) for curve in study.curves]
    # Two sizes are tried. A resample repeats values, which the dip test would take for modes,
    # so the data's result stands for every resample.
    p_value = min(1, 2 * min(each.dip.p_value for each in modes[-2:]))
    depths = stack(each.depth for each in modes)
    deepens = (fits.trend(sizes, depths).z_score > limit) | (depths[-2:].max() > 1 - alpha)
    has_two_modes = deepens & (p_value < alpha)
    separations = stack(each.separation for each in modes[upper])
    lasting = fits.line(1 / sizes[upper], separations).intercept
    stay_apart = (lasting.z_score > limit) & (lasting > separations.max() / 2)

    spans, gaps = map(stack, zip(*map(_two_point_likeness, study.curves), strict=True))
    narrowing = fits.trend(sizes, spans)
    # Below a first-order transition's correlation volume it narrows too, but ever more slowly.
    keeps_pace = (fits.trend(sizes[upper], spans[upper]) - narrowing / 2).z_score < -limit
    narrows = (narrowing.z_score < -limit) & keeps_pace
    # A continuous transition's distribution keeps its shape. One that nears two points does not.
    splitting = fits.trend(sizes, gaps).z_score < -limit

    continuous = narrows & resolved & ~splitting & ~has_two_modes
    otherwise = where(continuous, "continuous", "unresolved")
    finding = Coexistence(p_value, deepens.value, stay_apart.value, narrowing.interval)
    return where(has_two_modes & stay_apart, "first-order", otherwise), finding


def _two_point_likeness(curve: Curve) -> tuple[Resampled, Resampled]:
    """Return ln of the distribution's span, and kurtosis − skewness², at the variance's peak.

    For two phases in any proportion, the span σ·√(4 + skewness²) is the distance between them, and
    kurtosis − skewness² is at Pearson's lower bound of 1. So neither depends on whether a control
    value happens to fall where the phases are balanced.
    """
    peak = curve.variance.argmax()
    m2, m3, m4 = (
        curve.second.at(peak).at_least(1e-100),
        curve.third.at(peak),
        curve.fourth.at(peak),
    )
    skewness_squared = (m3 / m2) ** 2 / m2
    return np.log(m2 * (4 + skewness_squared)) / 2, m4 / m2**2 - skewness_squared
