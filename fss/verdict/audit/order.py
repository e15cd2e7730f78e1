"""The audited order of a transition: do two phases coexist, or does the distribution narrow?"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits, modality
from fss.stats.curves import Curve
from fss.stats.modality import Dip
from fss.stats.resampled import Estimate, Resampled, stack, where
from fss.verdict.paper.links import critical_cells
from fss.verdict.phrases import show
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


def find_modes(study: Study, curve: Curve) -> Modes:
    """Find one size's most nearly bimodal cell near the peak, and split it into two groups.

    That is the cell with the least p-value in the dip test (Hartigan and Hartigan, Ann. Statist.
    13, 70, 1985), since the statistic itself favours small cells. The p-value is multiplied by
    the number of cells tried (Bonferroni's correction). Correlated samples are thinned first,
    because the test assumes independent ones.
    """
    cells = curve.series.cells
    thinning = round(study.bootstrap.correlation_time)
    dips = {index: modality.dip(cells[index].values[::thinning]) for index in critical_cells(curve)}
    best = min(dips, key=lambda index: (dips[index].p_value, -dips[index].statistic))
    dip = Dip(dips[best].statistic, min(1, len(dips) * dips[best].p_value))
    values = cells[best].values
    upper = values > modality.best_split(values)
    if upper.all() or not upper.any():
        nothing = curve.mean[best].map(np.zeros_like)
        return Modes(curve.size, best, dip, nothing, nothing)
    low = values[~upper].mean()
    high = values[upper].mean()
    centres = (low, (low + high) / 2, high)
    thirds = [np.abs(values - centre) <= (high - low) / 6 for centre in centres]
    groups = [~upper, np.where(upper, 0, values), upper, np.where(upper, values, 0)]
    sums = study.bootstrap.sums(cells[best], np.array([*groups, *thirds]))
    n_low, sum_low, n_high, sum_high, left, middle, right = sums
    distance = sum_high / n_high.at_least(1) - sum_low / n_low.at_least(1)
    separation = where((n_low > 0) & (n_high > 0), distance, 0)
    # Counting one more in the middle keeps a few outliers from passing for a mode.
    depth = (1 - (middle + 1) / left.at_most(right).at_least(1)).at_least(0)
    return Modes(curve.size, best, dip, separation, depth)


def orders(study: Study, resolved: Resampled) -> tuple[Resampled, str]:
    """Return the order that a transition would have, in every resample, and the evidence.

    First order needs a significant dip, a valley that deepens with size or is already empty, and
    modes that stay apart. Continuous needs a distribution that keeps narrowing without nearing two
    points, on a grid that is `resolved`, or too fine to hide a jump.
    """
    sizes = study.sizes
    upper = study.upper
    alpha = study.rules.alpha
    limit = study.z_limit()
    by_size = [find_modes(study, curve) for curve in study.curves]
    # Two sizes are tried. A resample repeats values, which the dip test would take for modes,
    # so the data's result stands for every resample.
    p_value = min(1, 2 * min(modes.dip.p_value for modes in by_size[-2:]))
    depths = stack(modes.depth for modes in by_size)
    deepens = (fits.trend(sizes, depths).z_score > limit) | (depths[-2:].max() > 1 - alpha)
    has_two_modes = deepens & (p_value < alpha)
    separations = stack(modes.separation for modes in by_size[upper])
    lasting = fits.line(1 / sizes[upper], separations).intercept
    stay_apart = (lasting.z_score > limit) & (lasting > separations.max() / 2)

    shapes = [_shape_at_peak(curve) for curve in study.curves]
    spans = stack(shape.log_span for shape in shapes)
    narrowing = fits.trend(sizes, spans)
    # Below a first-order transition's correlation volume it narrows too, but ever more slowly.
    keeps_pace = (fits.trend(sizes[upper], spans[upper]) - narrowing / 2).z_score < -limit
    narrows = (narrowing.z_score < -limit) & keeps_pace
    # A continuous transition's distribution keeps its shape. One that nears two points does not.
    splitting = fits.trend(sizes, stack(shape.pearson for shape in shapes)).z_score < -limit

    continuous = narrows & resolved & ~splitting & ~has_two_modes
    otherwise = where(continuous, "continuous", "unresolved")
    deepen = "deepens" if deepens.value else "does not deepen"
    stay = "stay" if stay_apart.value else "do not stay"
    evidence = (
        f"a single group would show the largest sizes' dip with a chance of {p_value:.2g}; the dip "
        f"{deepen} with size; the two sides {stay} apart; the span of the widest distribution "
        f"scales as size to the power {show(narrowing.interval)}"
    )
    return where(has_two_modes & stay_apart, "first-order", otherwise), evidence


class _Shape(NamedTuple):
    """Two measures of a distribution that do not depend on the proportion of two phases in it.

    So neither depends on whether a control happens to fall where the phases are balanced.
    """

    log_span: Resampled
    """ln of σ·√(4 + skewness²), which for two phases is the distance between them."""
    pearson: Resampled
    """Kurtosis − skewness², which for two phases is at Pearson's lower bound of 1."""


def _shape_at_peak(curve: Curve) -> _Shape:
    peak = curve.variance.argmax()
    second = curve.second.at(peak).at_least(1e-100)
    skewness_squared = (curve.third.at(peak) / second) ** 2 / second
    kurtosis = curve.fourth.at(peak) / second**2
    return _Shape(np.log(second * (4 + skewness_squared)) / 2, kurtosis - skewness_squared)


@dataclass(frozen=True)
class OrderDetails:
    """One size's measures, by both rule sets, of whether its samples split into two groups.

    Attributes:
        size: The size.
        binder_minimum: The least Binder cumulant over the controls.
        trimmed_minimum: The same, after the share `trim` is cut from each tail of each cell.
        control: The control of the most nearly bimodal cell, which the remaining fields describe.
        values: That cell's samples.
        kde_modes: The number of modes in their kernel density estimate.
        gap: Their widest balanced gap, in standard deviations.
        dip: The result of Hartigan's dip test on them. Its p-value allows for the cell's choice.
        separation: The distance between the means of their two groups.
    """

    size: float
    binder_minimum: Estimate | None
    trimmed_minimum: float
    control: float
    values: np.ndarray
    kde_modes: int
    gap: float
    dip: Dip
    separation: Estimate | None


def describe_size(study: Study, curve: Curve) -> OrderDetails:
    """Gather the evidence on the order at one size, for the report."""
    modes = find_modes(study, curve)
    cells = curve.series.cells
    values = cells[modes.cell].values
    trimmed = [modality.trimmed_binder(cell.values, study.rules.trim) for cell in cells]
    return OrderDetails(
        size=curve.size,
        binder_minimum=curve.binder().min().interval,
        trimmed_minimum=min(trimmed),
        control=curve.controls[modes.cell],
        values=values,
        kde_modes=modality.kde_modes(values),
        gap=modality.widest_balanced_gap(values, study.rules.gap_balance),
        dip=modes.dip,
        separation=modes.separation.interval,
    )
