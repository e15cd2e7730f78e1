"""Exploratory exponents. None of this enters a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fss.scaling import search
from fss.scaling.points import Points
from fss.scaling.search import CollapseFit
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
    name: str
    estimate: Estimate | None
    remark: str


@dataclass(frozen=True)
class Exponents:
    points: Points
    collapse: CollapseFit | None
    quantities: list[Quantity]


def points_of(curves: list[Curve], every: int = 1) -> Points:
    """The curves' means, with their bootstrap errors and resamples."""
    means = join(curve.mean[::every] for curve in curves)
    controls = [curve.controls[::every] for curve in curves]
    sizes = np.repeat([curve.size for curve in curves], list(map(len, controls)))
    return Points(sizes, np.concatenate(controls), means.value, means.error, means.draws.T)


def explore(study: Study, evidence: PaperStatistics) -> Exponents:
    cells = sum(len(curve.controls) for curve in study.curves)
    points = points_of(study.curves, math.ceil(cells / _COLLAPSE_POINTS))
    try:
        found = search.collapse(points, {})
        of_collapse = _of_collapse(found)
    except UserError as error:
        found, of_collapse = None, [Quantity("Collapse", None, str(error))]
    correction = correction_to_scaling(study.sizes, evidence.peaks)
    return Exponents(points, found, [*of_collapse, *_at_f_c(study, evidence), correction])


def _of_collapse(found: CollapseFit) -> list[Quantity]:
    if not found.reliable:
        return [Quantity("Collapse", None, f"not reliable: {'; '.join(found.doubts)}")]
    remark = (
        f"from {found.kept.sum()} of {len(found.kept)} points, at sizes from {found.sizes[0]:g}"
    )
    named = zip(("f_c", "1/ν", "β/ν"), found.estimates.values(), strict=True)
    return [Quantity(f"Collapse: {name}", estimate, remark) for name, estimate in named]


def _at_f_c(study: Study, evidence: PaperStatistics) -> list[Quantity]:
    f_c, sizes = evidence.crossings.dominant.mean.filled(), study.sizes
    if not math.isfinite(f_c.value):
        return [Quantity("Estimates at f_c", None, "the Binder curves do not cross")]

    def by_size(of: Callable[[Curve], Resampled]) -> Resampled:
        return stack(_at(f_c, curve, of(curve)) for curve in study.curves)

    binder_slopes = by_size(lambda curve: _gradient(curve, curve.binder()))
    log_slopes = by_size(lambda curve: _gradient(curve, fits.log(abs(curve.mean))))
    found = []
    for name, slopes in (("Quotient", binder_slopes), ("Phenomenological RG", log_slopes)):
        logs = fits.log(abs(slopes))
        neighbours = map(list, pairwise(range(len(sizes))))
        pairs = [fits.trend(sizes[both], logs[both]).value for both in neighbours]
        extremes = fits.trend(sizes[[0, -1]], logs[[0, -1]])
        remark = f"the extreme sizes; neighbouring ones give {min(pairs):.2g} to {max(pairs):.2g}"
        found.append(Quantity(f"{name}: 1/ν", extremes.interval, remark))
    beta_over_nu = -fits.trend(sizes, fits.log(abs(by_size(lambda curve: curve.mean))))
    hyperscaling = 2 * beta_over_nu + evidence.power.parameter
    remark = f"equals {study.dimension or 0:g}, the power of size in χ, if hyperscaling holds"
    return [
        *found,
        Quantity("⟨m⟩ at f_c: β/ν", beta_over_nu.interval, "from its power law in size"),
        Quantity("Hyperscaling: 2β/ν + γ/ν", hyperscaling.interval, remark),
    ]


def correction_to_scaling(sizes: np.ndarray, peaks: Resampled) -> Quantity:
    """ω in ln χ = a + (γ/ν) ln size + b · size^(−ω), if the sizes determine it."""
    name, span = "Correction to scaling: ω", sizes.max() / sizes.min()
    if len(sizes) < 6 or span < 10:
        have = f"{len(sizes)} sizes spanning a factor of {span:.2g}"
        remark = f"{have} cannot determine it: four parameters need 6 sizes over a decade"
        return Quantity(name, None, remark)
    logs = fits.log(peaks)
    weights, misfits = 1 / np.maximum(logs.error, 1e-9), []
    weighted = (logs * weights).rows
    for omega in _OMEGAS:
        terms = [np.ones(len(sizes)), np.log(sizes), (sizes / sizes.min()) ** -omega]
        design = np.array(terms) * weights
        residuals = Resampled(weighted - weighted @ np.linalg.pinv(design) @ design)
        misfits.append((residuals**2).sum())
    best = (-stack(misfits)).argmax().look_up(_OMEGAS).interval
    if best is None or best.low <= _OMEGAS.min() or best.high >= _OMEGAS.max():
        return Quantity(
            name, None, "these sizes cannot determine it: its interval reaches 0.1 or 5"
        )
    return Quantity(name, best, "fitted to the susceptibility peak")


def _gradient(curve: Curve, values: Resampled) -> Resampled:
    return values.map(lambda rows: np.gradient(rows, curve.controls, axis=-1))


def _at(control: Resampled, curve: Curve, values: Resampled) -> Resampled:
    inside = control.map(lambda x: x.clip(curve.controls.min(), curve.controls.max()))
    return Line(curve.controls, values).at(inside)
