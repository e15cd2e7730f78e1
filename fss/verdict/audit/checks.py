"""The audit's tests. Each is one of the paper's links, in a form that noise would fail."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled, stack
from fss.verdict.audit.significant_crossings import Region, SignificantCrossings
from fss.verdict.conclusions import Remedy, show
from fss.verdict.study import Study


@dataclass(frozen=True)
class Check:
    name: str
    holds: Resampled
    refuted: Resampled
    """Whether there is significant evidence against it, and not just too little for it."""
    evidence: str
    remedies: tuple[Remedy, ...]


class Peaks(NamedTuple):
    """By size."""

    log_heights: Resampled
    """ln χ. The number of seeds is left out: it says nothing about the system."""
    grid_errors: np.ndarray

    @classmethod
    def of(cls, study: Study) -> "Peaks":
        peaks = [curve.peak() for curve in study.curves]
        volumes = (study.dimension or 0) * np.log(study.sizes)
        heights = stack(peak.log_variance for peak in peaks) + volumes
        return cls(heights, np.array([peak.grid_error.value for peak in peaks]))


def sharpening(study: Study) -> Check:
    slopes, limit = stack(curve.cross_fitted_slope() for curve in study.curves), study.z_limit()
    gain, level = fits.trend(study.sizes, slopes), slopes.mean()
    holds = gain.z_score > limit
    negligible = (gain - study.rules.negligible_sharpening * level).z_score < -limit
    refuted = ~holds & negligible & (level.z_score > limit)
    finding = "steepens" if holds.value else "does not steepen significantly"
    evidence = f"the mean {finding} with size (slope gains {show(gain.interval)} per e-fold)"
    return Check("Sharpening", holds, refuted, evidence, ("more seeds", "larger sizes"))


def crossing(found: SignificantCrossings) -> Check:
    holds = found.reach_largest
    evidence = (
        f"{len(found.places)} of {len(found.pairs)} pairs of shift-free Binder curves cross "
        f"significantly, {'including' if holds.value else 'none with'} the largest size"
    )
    return Check("Binder crossing", holds, _never(holds), evidence, ("more seeds",))


def common_boundary(study: Study) -> tuple[Check, Region]:
    """Under finite-size scaling every size's peak covers f_c, so the peaks must overlap."""
    starts, ends = [], []
    for curve in study.curves:
        chi, x = curve.variance, np.pad(curve.controls, 1, mode="edge")
        high = (chi - study.rules.peak_region * chi.max()).z_score > -study.z_limit()
        # Out to the neighbouring controls, between which the peak could still be high.
        starts.append(high.argmax().look_up(x))
        ends.append(high[::-1].argmax().look_up(x[::-1]))
    start, end = stack(starts).max(), stack(ends).min()
    holds = start < end
    evidence = (
        f"every size's susceptibility peak covers {start.value:.4g} to {end.value:.4g}"
        if holds.value
        else "the susceptibility peak moves with size by more than its width"
    )
    region = Region(*sorted((start.value, end.value)))
    return Check("Common boundary", holds, ~holds, evidence, ("larger sizes",)), region


def peak_inside(study: Study) -> Check:
    upper = [curve.variance for curve in study.curves[study.upper]]
    interior = stack(chi[1:-1].max() > _edges(chi).max() for chi in upper).all()
    chi = study.largest.variance
    holds = interior & ((chi.max() - _edges(chi)).z_score > study.z_limit()).all()
    finding = "peaks" if holds.value else "has no clear peak"
    evidence = f"the susceptibility of the larger sizes {finding} inside the grid"
    remedy: Remedy = "more seeds" if interior.value else "wider grid"
    return Check("Peak inside the grid", holds, _never(holds), evidence, (remedy,))


def growth(study: Study, peaks: Peaks) -> Check:
    overall = fits.trend(study.sizes, peaks.log_heights)
    late = fits.trend(study.sizes[study.upper], peaks.log_heights[study.upper])
    exponents, negligible = stack([overall, late]), _negligible_growth(study)
    holds = ((exponents.z_score > study.z_limit()) & (exponents > negligible)).all()
    refuted = (exponents - negligible).z_score.min() < -study.z_limit()
    finding = "grows" if holds.value else "does not keep growing significantly"
    evidence = (
        f"the susceptibility peak {finding} (exponent {show(overall.interval)} over all sizes, "
        f"{show(late.interval)} over the larger ones)"
    )
    return Check("Susceptibility grows", holds, refuted, evidence, ("larger sizes", "more seeds"))


def null_models(study: Study, peaks: Peaks) -> Check:
    # A grid error that all sizes share cannot bend the curve.
    errors = np.hypot(peaks.log_heights.error, peaks.grid_errors - peaks.grid_errors.min())
    nulls = fits.null_tests(study.sizes, peaks.log_heights, errors)
    # Corrections to scaling bend a true power law a little, so the sigmoid must also level off.
    last = nulls.last_exponent
    levels_off = (last < nulls.first_exponent / 2) & (last < _negligible_growth(study))
    saturates = (nulls.sigmoid < 0) & levels_off
    holds = (nulls.constant > 0) & ~saturates
    if saturates.value:
        finding = "levels off"
    else:
        finding = "follows a power law" if holds.value else "may be constant"
    evidence = (
        f"the peak {finding} (a power law leads a constant by ΔAICc "
        f"{show(nulls.constant.interval)} and a sigmoid by {show(nulls.sigmoid.interval)})"
    )
    refuted = saturates & (nulls.sigmoid < -study.rules.strong_delta_aic)
    return Check("Beats the null models", holds, refuted, evidence, ("larger sizes",))


def climbs_out(study: Study) -> Resampled:
    """Whether χ at the largest size rises significantly towards an edge of the grid."""
    chi = study.largest.variance
    elevated = (_edges(chi) - chi.median()).z_score > study.z_limit()
    return (elevated & (_edges(chi) == chi.max())).any()


def is_resolved(curve: Curve) -> Resampled:
    """False if much of the rise falls between two controls whose samples do not overlap (±2σ)."""
    jump, rise = abs(curve.mean.diff()).max(), curve.mean.max() - curve.mean.min()
    return (jump <= 4 * np.sqrt(curve.variance.max())) | (jump <= rise / 3)


def _edges(vector: Resampled) -> Resampled:
    return vector[[0, -1]]


def _never(like: Resampled) -> Resampled:
    return like.map(np.zeros_like)


def _negligible_growth(study: Study) -> float:
    """The rule is an exponent of the volume."""
    return study.rules.negligible_growth * (study.dimension or 1)
