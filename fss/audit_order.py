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


def orders(study: Study, origin: float, resolved: np.ndarray) -> tuple[np.ndarray, str]:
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

    widths = by_size([np.add(*curve.log_peak_variance()) / 2 for curve in study.curves])
    narrowing = fits.trend(sizes, widths)
    narrows = z_score(narrowing) < -critical
    narrows &= z_score(fits.trend(sizes[upper], widths[:, upper])) < -critical
    # A Binder minimum that is below zero and sinking warns of coexistence at larger sizes.
    excess = [np.log(curve.moment_ratio(origin) / 3) for curve in study.curves]
    cells = z_score(np.hstack(excess[upper]))
    dives = cells.max(axis=1) > study.critical(tests=cells.shape[1])
    dives &= z_score(fits.trend(sizes, by_size([each.max(axis=1) for each in excess]))) > critical

    result = np.full(len(limit), "unresolved", dtype=object)
    result[narrows & resolved & ~dives & ~(deepens & (p_value < alpha))] = "continuous"
    result[(p_value < alpha) & deepens & stay_apart] = "first-order"
    return result, (
        f"Hartigan's dip test at the largest sizes gives p = {p_value:.2g}; the dip "
        f"{'deepens' if deepens[0] else 'does not deepen'} with size; the two sides "
        f"{'stay' if stay_apart[0] else 'do not stay'} apart; the widest distribution scales as "
        f"size to the power {show(estimate(narrowing))}"
    )
