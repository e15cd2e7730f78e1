"""Exploratory estimates of the critical exponents. None of them enters a verdict.

They assume a continuous transition, near which ⟨m⟩ = size^(−β/ν) · F((f − f_c) · size^(1/ν)).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fss.collapse.fit import search
from fss.collapse.fit.points import Points
from fss.collapse.fit.search import CollapseFit
from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.interpolation import Line
from fss.stats.resampled import Estimate, Resampled, join, stack
from fss.verdict.paper.links import PaperStatistics
from fss.verdict.study import Study
from observables.support.errors import UserError

_COLLAPSE_POINTS = 400
_OMEGAS = np.geomspace(0.1, 5, 40)


class Quantity(NamedTuple):
    """An estimate, with a remark on what it rests on or on why there is none."""

    name: str
    estimate: Estimate | None
    remark: str


@dataclass(frozen=True)
class Exponents:
    """The estimates for one grid, with the collapse's points and its fit if there is one."""

    points: Points
    collapse: CollapseFit | None
    quantities: list[Quantity]


def points_of(curves: list[Curve], every: int = 1) -> Points:
    """Return the curves' means as points to collapse, with their errors and resamples.

    One control in `every` is kept.
    """
    means = join(curve.mean[::every] for curve in curves)
    controls = [curve.controls[::every] for curve in curves]
    sizes = np.repeat([curve.size for curve in curves], list(map(len, controls)))
    # The bootstrap's variance of a mean of n samples is too small by the factor (n − 1) / n.
    counts = np.concatenate([curve.counts[::every] for curve in curves])
    errors = means.error * np.sqrt(counts / np.maximum(counts - 1, 1))
    return Points(sizes, np.concatenate(controls), means.value, errors, means.draws.T)


def explore(study: Study, statistics: PaperStatistics) -> Exponents:
    """Estimate the exponents by a data collapse, and from how the curves at f_c scale."""
    cells = sum(len(curve.controls) for curve in study.curves)
    points = points_of(study.curves, math.ceil(cells / _COLLAPSE_POINTS))
    try:
        fit = search.collapse(points, {})
        of_collapse = _of_collapse(fit)
    except UserError as error:
        fit = None
        of_collapse = [Quantity("Collapse", None, str(error))]
    correction = correction_to_scaling(study.sizes, statistics.peaks)
    return Exponents(points, fit, [*of_collapse, *_at_f_c(study, statistics), correction])


def _of_collapse(fit: CollapseFit) -> list[Quantity]:
    if not fit.reliable:
        return [Quantity("Collapse", None, f"not reliable: {'; '.join(fit.doubts)}")]
    basis = f"from {fit.kept.sum()} of {len(fit.kept)} points, at sizes from {fit.sizes[0]:g}"
    named = zip(("f_c", "1/ν", "β/ν"), fit.estimates.values(), strict=True)
    return [Quantity(f"Collapse: {name}", estimate, basis) for name, estimate in named]


def _at_f_c(study: Study, statistics: PaperStatistics) -> list[Quantity]:
    """Estimate 1/ν and β/ν from the curves at the paper's f_c.

    There both dU₄/df and d ln⟨m⟩/df grow as size^(1/ν), and ⟨m⟩ falls as size^(−β/ν).
    """
    f_c = statistics.crossings.dominant.mean.filled()
    sizes = study.sizes
    if not math.isfinite(f_c.value):
        return [Quantity("Estimates at f_c", None, "the Binder curves do not cross")]

    def by_size(statistic: Callable[[Curve], Resampled]) -> Resampled:
        return stack(_at(f_c, curve, statistic(curve)) for curve in study.curves)

    binder_slopes = by_size(lambda curve: _gradient(curve, curve.binder()))
    log_slopes = by_size(lambda curve: _gradient(curve, fits.log(abs(curve.mean))))
    quantities = []
    for name, slopes in (("Quotient", binder_slopes), ("Phenomenological RG", log_slopes)):
        logs = fits.log(abs(slopes))
        neighbours = map(list, pairwise(range(len(sizes))))
        pairs = [fits.trend(sizes[both], logs[both]).value for both in neighbours]
        extremes = fits.trend(sizes[[0, -1]], logs[[0, -1]])
        remark = f"the extreme sizes; neighbouring ones give {min(pairs):.2g} to {max(pairs):.2g}"
        quantities.append(Quantity(f"{name}: 1/ν", extremes.interval, remark))
    beta_over_nu = -fits.trend(sizes, fits.log(abs(by_size(lambda curve: curve.mean))))
    hyperscaling = 2 * beta_over_nu + statistics.power.parameter
    expected = f"equals {study.dimension or 0:g}, the power of size in χ, if hyperscaling holds"
    return [
        *quantities,
        Quantity("⟨m⟩ at f_c: β/ν", beta_over_nu.interval, "from its power law in size"),
        Quantity("Hyperscaling: 2β/ν + γ/ν", hyperscaling.interval, expected),
    ]


def correction_to_scaling(sizes: np.ndarray, peaks: Resampled) -> Quantity:
    """Fit ω in ln χ = a + (γ/ν) ln size + b · size^(−ω) to the peaks, if the sizes determine it.

    The last term is the leading correction to scaling (Wegner, Phys. Rev. B 5, 4529, 1972). For
    each ω on a grid the other parameters are fitted by weighted least squares, and the best ω is
    kept.
    """
    name = "Correction to scaling: ω"
    span = sizes.max() / sizes.min()
    if len(sizes) < 6 or span < 10:
        remark = (
            f"{len(sizes)} sizes spanning a factor of {span:.2g} cannot determine it: four "
            "parameters need 6 sizes over a decade"
        )
        return Quantity(name, None, remark)
    logs = fits.log(peaks)
    weights = 1 / np.maximum(logs.error, 1e-9)
    weighted = (logs * weights).rows
    sums_of_squares = []
    for omega in _OMEGAS:
        terms = [np.ones(len(sizes)), np.log(sizes), (sizes / sizes.min()) ** -omega]
        design = np.array(terms) * weights
        residuals = Resampled(weighted - weighted @ np.linalg.pinv(design) @ design)
        sums_of_squares.append((residuals**2).sum())
    best = (-stack(sums_of_squares)).argmax().look_up(_OMEGAS).interval
    least = _OMEGAS.min()
    greatest = _OMEGAS.max()
    if best and least < best.low and best.high < greatest:
        return Quantity(name, best, "fitted to the susceptibility peak")
    remark = f"these sizes cannot determine it: its interval reaches {least:g} or {greatest:g}"
    return Quantity(name, None, remark)


def _gradient(curve: Curve, values: Resampled) -> Resampled:
    return values.map(lambda rows: np.gradient(rows, curve.controls, axis=-1))


def _at(control: Resampled, curve: Curve, values: Resampled) -> Resampled:
    inside = control.map(lambda rows: rows.clip(curve.controls.min(), curve.controls.max()))
    return Line(curve.controls, values).at(inside)
