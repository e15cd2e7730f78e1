"""The audited order of a transition: do two phases coexist, or does the distribution narrow?"""

from dataclasses import dataclass

import numpy as np

from fss import fits, modality
from fss.bootstrap import estimate, z_score
from fss.curves import Curve
from fss.paper_chain import critical_cells
from fss.study import Study, by_size
from fss.verdicts import show


@dataclass(frozen=True)
class Modes:
    """One size's most nearly bimodal cell."""

    size: float
    cell: int
    dip: float
    p_value: float
    separation: np.ndarray
    """[resample]: the distance between the means of the two groups."""
    depth: np.ndarray
    """[resample]: 0 if the middle is as full as the lesser group, 1 if it is empty."""


def modes_of(study: Study, curve: Curve) -> Modes:
    cells, thinning = curve.series.cells, round(study.bootstrap.correlation_time)
    dips = {i: modality.dip(cells[i].values[::thinning]) for i in critical_cells(curve)}
    best = max(dips, key=lambda i: dips[i][0])
    x = cells[best].values
    upper = x > modality.best_split(x)
    if upper.all() or not upper.any():
        nothing = np.zeros(len(curve.mean))
        return Modes(curve.size, best, *dips[best], nothing, nothing)
    low, high = x[~upper].mean(), x[upper].mean()
    thirds = [np.abs(x - centre) <= (high - low) / 6 for centre in (low, (low + high) / 2, high)]
    terms = np.array([~upper, x * ~upper, upper, x * upper, *thirds])
    n_low, sum_low, n_high, sum_high, left, middle, right = study.bootstrap.sums(
        cells[best], terms
    ).T
    both = (n_low > 0) & (n_high > 0)
    separation = both * (sum_high / np.maximum(n_high, 1) - sum_low / np.maximum(n_low, 1))
    # Counting one more in the middle keeps a few outliers from passing for a mode.
    depth = (1 - (middle + 1) / np.maximum(np.minimum(left, right), 1)).clip(min=0)
    return Modes(curve.size, best, *dips[best], separation, depth)


def orders(study: Study, resolved: np.ndarray) -> tuple[np.ndarray, str]:
    """The order in each resample, were there a transition, and the evidence in words."""
    sizes, upper, alpha, critical = study.sizes, study.upper, study.rules.alpha, study.critical()
    modes = [modes_of(study, curve) for curve in study.curves]
    # Three cells at each of two sizes were tried. A resample repeats values, which the dip test
    # would take for modes, so this one result is the data's in every row.
    p_value = min(1, 6 * min(each.p_value for each in modes[-2:]))
    depths = by_size([each.depth for each in modes])
    deepening = fits.trend(sizes, depths)
    deepens = (z_score(deepening) > critical) | (depths[:, -2:].max(axis=1) > 1 - alpha)
    separations = by_size([each.separation for each in modes])[:, upper]
    limit = fits.line(1 / sizes[upper], separations)[1]
    stay_apart = (z_score(limit) > critical) & (limit > separations.max(axis=1) / 2)

    spans, gaps = np.stack([_two_point_likeness(curve) for curve in study.curves], axis=-1)
    narrowing = fits.trend(sizes, spans)
    narrows = z_score(narrowing) < -critical
    # Below a first-order transition's correlation volume it narrows too, but ever more slowly.
    narrows &= z_score(fits.trend(sizes[upper], spans[:, upper]) - narrowing / 2) < -critical
    # A continuous transition's distribution keeps its shape. One that nears two points does not.
    splitting = z_score(fits.trend(sizes, gaps)) < -critical

    result = np.full(len(limit), "unresolved", dtype=object)
    result[narrows & resolved & ~splitting & ~(deepens & (p_value < alpha))] = "continuous"
    result[(p_value < alpha) & deepens & stay_apart] = "first-order"
    return result, (
        f"Hartigan's dip test at the largest sizes gives p = {p_value:.2g}; the dip "
        f"{'deepens' if deepens[0] else 'does not deepen'} with size; the two sides "
        f"{'stay' if stay_apart[0] else 'do not stay'} apart; the span of the "
        f"widest distribution scales as size to the power {show(estimate(narrowing))}"
    )


def _two_point_likeness(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """At the peak of the variance: ln of the distribution's span, and Pearson's gap.

    For two phases in any proportion, σ·√(4 + skewness²) is the distance between them, and
    kurtosis − skewness² is at its lower bound of 1. So neither depends on whether a control value
    happens to fall where the phases are balanced.
    """
    peak = curve.variance.argmax(axis=1, keepdims=True)
    m2, m3, m4 = (np.take_along_axis(moment, peak, axis=1)[:, 0] for moment in curve.central)
    m2 = np.maximum(m2, 1e-100)
    skewness_squared = (m3 / m2) ** 2 / m2
    return np.log(m2 * (4 + skewness_squared)) / 2, m4 / m2**2 - skewness_squared
