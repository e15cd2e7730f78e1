"""Exploratory exponents. None of this enters a verdict."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fss import fits, scaling
from fss.bootstrap import Estimate, estimate, standard_error
from fss.curves import Curve, interpolate
from fss.paper_chain import Evidence
from fss.scaling import Collapse, Points
from fss.study import Study, by_size
from observables.errors import UserError

_COLLAPSE_RESAMPLES = 40
_COLLAPSE_POINTS = 400
_OMEGAS = np.geomspace(0.1, 5, 40)


@dataclass(frozen=True)
class Exponents:
    points: Points
    collapse: Collapse | None
    estimates: list[tuple[str, Estimate | None, str]]
    """Each quantity, its estimate, and a remark."""


def points_of(curves: list[Curve], every: int = 1) -> tuple[Points, np.ndarray]:
    """The curves' means with their bootstrap errors, and the resampled means."""
    means = np.hstack([curve.mean[:, ::every] for curve in curves])
    controls = [curve.controls[::every] for curve in curves]
    sizes = np.repeat([curve.size for curve in curves], list(map(len, controls)))
    # A cell whose samples are all equal would otherwise get infinite weight.
    errors = np.maximum(standard_error(means), 1e-6 * (np.ptp(means[0]) or 1))
    return Points(sizes, np.concatenate(controls), means[0], errors), means[1:]


def explore(study: Study, evidence: Evidence) -> Exponents:
    curves, sizes, critical = study.curves, study.sizes, evidence.crossings.critical
    cells = sum(len(curve.controls) for curve in curves)
    points, resampled = points_of(curves, -(-cells // _COLLAPSE_POINTS))
    rows: list[tuple[str, Estimate | None, str]] = []
    try:
        found = scaling.collapse(points, resampled[:_COLLAPSE_RESAMPLES], None, {})
        remark = f"quality {found.quality:.3g}, where 1 is a collapse within noise"
        remark += "; the search ended at a bound, so disregard it" * found.at_limit
        for name, values in zip(("f_c", "1/ν", "β/ν"), found.parameters.T, strict=True):
            rows.append((f"Collapse: {name}", estimate(values), remark))
    except UserError as error:
        found = None
        rows.append(("Collapse", None, str(error)))
    if not np.isfinite(critical[0]):
        rows.append(("Estimates at f_c", None, "the Binder curves do not cross"))
        return Exponents(points, found, [*rows, correction_to_scaling(sizes, evidence.peaks)])

    critical = np.where(np.isfinite(critical), critical, critical[0])
    mean = by_size([_at(critical, c, c.mean) for c in curves])
    binder_slopes = by_size([_at(critical, c, _gradient(c, c.binder())) for c in curves])
    log_slopes = by_size([_at(critical, c, _gradient(c, fits.log(abs(c.mean)))) for c in curves])
    for name, slopes in (("Quotient", binder_slopes), ("Phenomenological RG", log_slopes)):
        logs = fits.log(np.abs(slopes))
        pairs = [
            fits.trend(sizes[[a, b]], logs[:1, [a, b]])[0] for a, b in pairwise(range(len(sizes)))
        ]
        extremes = fits.trend(sizes[[0, -1]], logs[:, [0, -1]])
        remark = f"the extreme sizes; neighbouring ones give {min(pairs):.2g} to {max(pairs):.2g}"
        rows.append((f"{name}: 1/ν", estimate(extremes), remark))
    beta_over_nu = -fits.trend(sizes, fits.log(np.abs(mean)))
    rows.append(("⟨m⟩ at f_c: β/ν", estimate(beta_over_nu), "from its power law in size"))
    hyperscaling = estimate(2 * beta_over_nu + evidence.power.parameter)
    remark = f"equals {study.dimension or 0:g}, the power of size in χ, if hyperscaling holds"
    rows.append(("Hyperscaling: 2β/ν + γ/ν", hyperscaling, remark))
    return Exponents(points, found, [*rows, correction_to_scaling(sizes, evidence.peaks)])


def correction_to_scaling(sizes: np.ndarray, peaks: np.ndarray) -> tuple[str, Estimate | None, str]:
    """ω in ln χ = a + (γ/ν) ln size + b · size^(−ω), if the sizes determine it."""
    name = "Correction to scaling: ω"
    if len(sizes) < 6 or sizes[-1] < 10 * sizes[0]:
        span = f"{len(sizes)} sizes spanning a factor of {sizes[-1] / sizes[0]:.2g}"
        return name, None, f"{span} cannot determine it: four parameters need 6 sizes over a decade"
    logs = fits.log(peaks)
    weights, misfits = 1 / np.maximum(standard_error(logs), 1e-9), []
    for omega in _OMEGAS:
        design = (
            np.array([np.ones(len(sizes)), np.log(sizes), (sizes / sizes[0]) ** -omega]) * weights
        )
        residuals = logs * weights - logs * weights @ np.linalg.pinv(design) @ design
        misfits.append((residuals**2).sum(axis=1))
    omega = estimate(_OMEGAS[np.argmin(misfits, axis=0)])
    if omega is None or omega.low <= _OMEGAS[0] or omega.high >= _OMEGAS[-1]:
        return name, None, "these sizes cannot determine it: its interval reaches 0.1 or 5"
    return name, omega, "fitted to the susceptibility peak"


def _gradient(curve: Curve, values: np.ndarray) -> np.ndarray:
    return np.gradient(values, curve.controls, axis=1)


def _at(controls: np.ndarray, curve: Curve, values: np.ndarray) -> np.ndarray:
    """Each resample's curve at that resample's own control."""
    inside = controls.clip(curve.controls[0], curve.controls[-1])
    return interpolate(inside, curve.controls, values).diagonal()
