"""The audited verdict: the paper's links, each made a test that noise or a crossover fails.

A transition is `supported` only if every test holds, so its false-positive rate is at most that of
any one test whose claim is untrue. It is `rejected` only on evidence against, not for want of it.
"""

from dataclasses import dataclass

import numpy as np

from fss import audit_order, fits, significant_crossings
from fss.bootstrap import estimate, standard_error, z_score
from fss.curves import Curve
from fss.significant_crossings import SignificantCrossings
from fss.study import FEWEST_CONTROLS, FEWEST_SEEDS, Study, by_size
from fss.verdicts import AuditVerdict, Link, Remedy, Transition, show

FEWEST_SIZES = 4  # AICc needs two more points than a fit has parameters.
FEWEST_INDEPENDENT = 8


@dataclass(frozen=True)
class _Test:
    """`holds` and `refuted` are [resample]."""

    name: str
    holds: np.ndarray
    refuted: np.ndarray
    evidence: str
    remedies: tuple[Remedy, ...]


def judge(study: Study) -> tuple[AuditVerdict, SignificantCrossings | None]:
    flags, lacks = _flags(study), study.shortfall(FEWEST_SIZES)
    if not lacks and (count := study.bootstrap.independent) < FEWEST_INDEPENDENT:
        unit = "independent blocks" if "correlated_samples" in flags else "seeds"
        lacks["more seeds"] = (
            f"too few {unit} ({count} in one cell; the audit needs {FEWEST_INDEPENDENT})"
        )
    if lacks:
        reason = "; ".join(lacks.values())
        return AuditVerdict("inconclusive", reason=reason, flags=flags, remedies=tuple(lacks)), None

    critical = study.critical()
    # ln χ at its peak. The number of seeds is left out: it says nothing about the system.
    log_variances, grid_errors = np.stack(
        [curve.log_peak_variance() for curve in study.curves], axis=-1
    )
    peaks = log_variances + (study.dimension or 0) * np.log(study.sizes)
    growth = fits.trend(study.sizes, peaks)
    resolved = _is_resolved(study.curves[-1])
    inside, climbs_out = _peak_inside(study, critical)
    boundary, region = _common_boundary(study, critical)
    found = significant_crossings.find(study, region)
    tests = [
        _sharpening(study, critical),
        _crossing(found),
        boundary,
        inside,
        _growth(study, peaks, critical),
        _nulls(study, peaks, grid_errors[0]),
    ]
    supported = np.all([test.holds for test in tests], axis=0)
    # Nothing is refuted by a grid that the transition could lie beyond, or hide inside.
    rejected = np.any([test.refuted for test in tests], axis=0) & ~climbs_out & resolved
    verdicts = np.select([supported, rejected], ["supported", "rejected"], "inconclusive")
    orders, about_order = audit_order.orders(study, resolved)
    orders[~supported] = "unresolved"

    transition: Transition = verdicts[0].item()
    failed = [t for t in tests if (t.refuted if rejected[0] else ~t.holds)[0]]
    remedies = [remedy for test in failed for remedy in test.remedies]
    if not resolved[0]:
        remedies.insert(0, "finer grid")
        flags["coarse_grid"] = "at the largest size the mean jumps between neighbouring controls"
    if climbs_out[0]:
        flags["peak_at_edge"] = "the susceptibility is still rising at the edge of the grid"
    if study.dimension is None and growth[0] < 0:
        flags["variance_falls"] = (
            "the peak variance falls with size; if m is an average over the system, as a "
            "magnetisation is, it does so even at a transition, and --dimension is needed"
        )
    links = [Link(t.name, bool(t.holds[0]), float(t.holds[1:].mean()), t.evidence) for t in tests]
    named = orders != "unresolved"
    verdict = AuditVerdict(
        transition,
        orders[0],
        "; ".join(test.evidence for test in failed) or "every test holds",
        float((verdicts[1:] == transition).mean()),
        float((orders[1:] == orders[0]).mean()),
        (*links, Link("Order", bool(named[0]), float(named[1:].mean()), about_order)),
        f_c=significant_crossings.critical_point(found, study.curves[-1]),
        gamma_over_nu=estimate(growth),
        flags=flags,
        remedies=tuple(dict.fromkeys(remedies)) if transition == "inconclusive" else (),
    )
    return verdict, found


def _sharpening(study: Study, critical: float) -> _Test:
    slopes = by_size([curve.cross_fitted_slope() for curve in study.curves])
    gain, level = fits.trend(study.sizes, slopes), slopes.mean(axis=1)
    holds = z_score(gain) > critical
    negligible = z_score(gain - study.rules.negligible_sharpening * level) < -critical
    refuted = ~holds & negligible & (z_score(level) > critical)
    finding = "steepens" if holds[0] else "does not steepen significantly"
    evidence = f"the mean {finding} with size (slope gains {show(estimate(gain))} per e-fold)"
    return _Test("Sharpening", holds, refuted, evidence, ("more seeds", "larger sizes"))


def _crossing(found: SignificantCrossings) -> _Test:
    holds = found.reach_largest
    evidence = (
        f"{len(found.counted)} of {len(found.pairs)} pairs of shift-free Binder curves cross "
        f"significantly, {'including' if holds[0] else 'none with'} the largest size"
    )
    return _Test("Binder crossing", holds, np.zeros_like(holds), evidence, ("more seeds",))


def _common_boundary(study: Study, critical: float) -> tuple[_Test, tuple[float, float]]:
    """Under finite-size scaling every size's peak covers f_c, so the peaks must overlap."""
    starts, ends = [], []
    for curve in study.curves:
        chi, x = curve.variance, np.pad(curve.controls, 1, mode="edge")
        high = z_score(chi - study.rules.peak_region * chi.max(axis=1, keepdims=True)) > -critical
        # Out to the neighbouring controls, between which the peak could still be high.
        starts.append(x[high.argmax(axis=1)])
        ends.append(x[-1 - high[:, ::-1].argmax(axis=1)])
    start, end = np.max(starts, axis=0), np.min(ends, axis=0)
    holds = start < end
    evidence = (
        f"every size's susceptibility peak covers {start[0]:.4g} to {end[0]:.4g}"
        if holds[0]
        else "the susceptibility peak moves with size by more than its width"
    )
    region = (min(start[0], end[0]), max(start[0], end[0]))
    return _Test("Common boundary", holds, ~holds, evidence, ("larger sizes",)), region


def _peak_inside(study: Study, critical: float) -> tuple[_Test, np.ndarray]:
    """The test, and whether χ at the largest size rises significantly towards an edge."""
    upper = [curve.variance for curve in study.curves[study.upper]]
    interior = np.all([chi[:, 1:-1].max(axis=1) > chi[:, [0, -1]].max(axis=1) for chi in upper], 0)
    chi = upper[-1]
    edges = chi[:, [0, -1]]
    stands_out = (z_score(chi.max(axis=1, keepdims=True) - edges) > critical).all(axis=1)
    elevated = z_score(edges - np.median(chi, axis=1, keepdims=True)) > critical
    climbs_out = (elevated & (edges == chi.max(axis=1, keepdims=True))).any(axis=1)
    holds = interior & stands_out
    finding = "peaks" if holds[0] else "has no clear peak"
    evidence = f"the susceptibility of the larger sizes {finding} inside the grid"
    remedies: tuple[Remedy, ...] = ("more seeds",) if interior[0] else ("wider grid",)
    return _Test(
        "Peak inside the grid", holds, np.zeros_like(holds), evidence, remedies
    ), climbs_out


def _growth(study: Study, peaks: np.ndarray, critical: float) -> _Test:
    parts = (slice(None), study.upper)
    exponents = by_size([fits.trend(study.sizes[p], peaks[:, p]) for p in parts])
    grows = (z_score(exponents) > critical) & (exponents > _negligible_growth(study))
    holds = grows[:, 0] & grows[:, 1]
    refuted = z_score(exponents - _negligible_growth(study)).min(axis=1) < -critical
    overall, late = (show(estimate(exponent)) for exponent in exponents.T)
    evidence = (
        f"the susceptibility peak {'grows' if holds[0] else 'does not keep growing significantly'} "
        f"(exponent {overall} over all sizes, {late} over the larger ones)"
    )
    return _Test("Susceptibility grows", holds, refuted, evidence, ("larger sizes", "more seeds"))


def _nulls(study: Study, peaks: np.ndarray, grid_errors: np.ndarray) -> _Test:
    # A grid error that all sizes share cannot bend the curve.
    errors = np.hypot(standard_error(peaks), grid_errors - grid_errors.min())
    nulls = fits.null_tests(study.sizes, peaks, errors)
    # Corrections to scaling bend a true power law a little, so the sigmoid must also level off.
    first, last = nulls.end_exponents.T
    saturates = (nulls.sigmoid < 0) & (last < first / 2) & (last < _negligible_growth(study))
    holds = (nulls.constant > 0) & ~saturates
    finding = (
        "levels off" if saturates[0] else "follows a power law" if holds[0] else "may be constant"
    )
    evidence = (
        f"the peak {finding} (a power law leads a constant by ΔAICc "
        f"{show(estimate(nulls.constant))} and a sigmoid by {show(estimate(nulls.sigmoid))})"
    )
    refuted = saturates & (nulls.sigmoid < -study.rules.strong_delta_aic)
    return _Test("Beats the null models", holds, refuted, evidence, ("larger sizes",))


def _negligible_growth(study: Study) -> float:
    """The rule is an exponent of the volume."""
    return study.rules.negligible_growth * (study.dimension or 1)


def _is_resolved(curve: Curve) -> np.ndarray:
    """False if much of the rise falls between two controls whose samples do not overlap (±2σ)."""
    jump = np.abs(np.diff(curve.mean)).max(axis=1)
    return (jump <= 4 * np.sqrt(curve.variance.max(axis=1))) | (
        jump <= np.ptp(curve.mean, axis=1) / 3
    )


def _flags(study: Study) -> dict[str, str]:
    flags = {}
    if any(curve.mean[0].min() < 0 < curve.mean[0].max() for curve in study.curves):
        flags["mean_through_zero"] = (
            "the mean passes through zero, which by itself makes U₄ dip and its curves cross"
        )
    if (time := study.bootstrap.correlation_time) > 1:
        flags["correlated_samples"] = (
            f"consecutive samples are correlated, up to {time:.1f} to one independent sample, so "
            "they were resampled in blocks"
        )
    if study.left_out and study.curves:
        flags["cells_left_out"] = (
            f"{study.left_out} cells were left out for having under {FEWEST_SEEDS} samples, or "
            f"a size with under {FEWEST_CONTROLS} control values"
        )
    return flags
