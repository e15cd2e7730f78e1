"""The audit's tests. Each is one of the paper's links, in a form that noise would fail."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled, stack
from fss.verdict.audit.two_phases import Phases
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
        peaks = [each.peak() for each in study.pooled]
        volumes = (study.dimension or 0) * np.log(study.sizes)
        heights = stack(peak.log_variance for peak in peaks) + volumes
        return cls(heights, np.array([peak.grid_error.value for peak in peaks]))


def sharpening(study: Study) -> Check:
    # With one bandwidth for all, a mean that does not depend on size has one slope at all sizes.
    bandwidth = float(np.median([each.bandwidth for each in study.pooled[study.upper]]))
    slopes = stack(each.cross_fitted_slope(bandwidth) for each in study.pooled)
    gain, level, limit = fits.trend(study.sizes, slopes), slopes.mean(), study.z_limit()
    late = fits.trend(study.sizes[study.upper], slopes[study.upper])
    negligible = study.rules.negligible_sharpening * level
    steepens, goes_on = gain.z_score > limit, (late > negligible) & (late > gain / 2)
    refuted = ~steepens & ((gain - negligible).z_score < -limit) & (level.z_score > limit)
    if not steepens.value:
        finding = "does not steepen significantly with size"
    else:
        finding = "steepens with size" if goes_on.value else "steepens at the smaller sizes only"
    scale = abs(level.value) or 1
    evidence = (
        f"the mean {finding} (its steepest slope grows as size to the power "
        f"{show((gain / scale).interval)}, and {show((late / scale).interval)} in the upper half)"
    )
    return Check(
        "Sharpening", steepens & goes_on, refuted, evidence, ("more seeds", "larger sizes")
    )


def crossing(phases: Phases) -> Check:
    if phases.holds.value:
        evidence = "the relative spread of the samples falls with size on one side of the peak only"
    elif phases.orders.value:
        evidence = "neither side of the variance's peak behaves as a disordered phase"
    else:
        evidence = (
            "the relative spread of the samples does not fall significantly with size on either "
            "side of the variance's peak, as it would in an ordered phase"
        )
    return Check("Binder crossing", phases.holds, never(phases.holds), evidence, ("more seeds",))


def common_boundary(study: Study) -> Check:
    """Under finite-size scaling every size's peak covers f_c, so the peaks must overlap."""
    starts, ends = [], []
    for each in study.pooled:
        chi, x = each.variance, np.pad(each.controls, 1, mode="edge")
        high = (chi - study.rules.peak_region * chi.max()).z_score > -study.z_limit()
        # Out to the neighbouring controls, between which the peak could still be high.
        starts.append(high.argmax().look_up(x))
        ends.append(high[::-1].argmax().look_up(x[::-1]))
    start, end = stack(starts).max(), stack(ends).min()
    overlap, runs_away = start < end, outruns_its_narrowing(study)
    evidence = f"the variance's peak covers {start.value:.4g} to {end.value:.4g} at every size"
    if not overlap.value:
        evidence = "the variance's peak moves with size by more than its own width"
    elif runs_away.value:
        evidence = "the variance's peak moves with size faster than it narrows"
    return Check("Common boundary", overlap & ~runs_away, ~overlap, evidence, ("larger sizes",))


def outruns_its_narrowing(study: Study) -> Resampled:
    """A peak that closes in on f_c stays within about a width of it, so it moves as it narrows.

    In a long, thin system it creeps on as ln size, slowly enough for all the peaks to overlap.
    """
    places, widths = [], []
    for each in study.pooled:
        shape = each.variance / each.variance.max().at_least(1e-300)
        weights = shape**2 * np.gradient(each.controls)
        widths.append(width := weights.sum().at_least(1e-300))
        places.append(weights.dot(each.controls) / width)
    drift = abs(fits.trend(study.sizes, stack(places)))
    narrowing = -fits.trend(study.sizes, stack(widths))
    # It only withholds support, so one standard error is enough.
    is_clear = (drift - narrowing).z_score > 1
    return is_clear & (drift > study.rules.peak_drift * narrowing)


def peak_inside(study: Study) -> Check:
    upper = [each.variance for each in study.pooled[study.upper]]
    interior = stack(chi[1:-1].max() > _edges(chi).max() for chi in upper).all()
    chi = upper[-1]
    holds = interior & ((chi.max() - _edges(chi)).z_score > study.z_limit()).all()
    finding = "peaks" if holds.value else "has no clear peak"
    evidence = f"in the upper half of the sizes the variance {finding} inside the grid"
    remedy: Remedy = "more seeds" if interior.value else "wider grid"
    return Check("Peak inside the grid", holds, never(holds), evidence, (remedy,))


def growth(study: Study, peaks: Peaks) -> Check:
    overall = fits.trend(study.sizes, peaks.log_heights)
    late = fits.trend(study.sizes[study.upper], peaks.log_heights[study.upper])
    exponents, negligible = stack([overall, late]), _negligible_growth(study)
    holds = ((exponents.z_score > study.z_limit()) & (exponents > negligible)).all()
    refuted = (exponents - negligible).z_score.min() < -study.z_limit()
    finding = "grows with size" if holds.value else "does not keep growing significantly with size"
    evidence = (
        f"{_peak(study)} {finding} (its power is {show(overall.interval)}, and "
        f"{show(late.interval)} in the upper half)"
    )
    return Check("Susceptibility grows", holds, refuted, evidence, ("larger sizes", "more seeds"))


def null_models(study: Study, peaks: Peaks) -> Check:
    # A grid error that all sizes share cannot bend the curve.
    errors = np.hypot(peaks.log_heights.error, peaks.grid_errors - peaks.grid_errors.min())
    nulls = fits.null_tests(study.sizes, peaks.log_heights, errors)
    # Corrections to scaling bend a true power law a little, so the sigmoid must also level off.
    last = nulls.last_exponent
    levels_off = (last < nulls.first_exponent / 2) & (last < _negligible_growth(study))
    saturates = (nulls.sigmoid < -study.rules.delta_aic) & levels_off
    holds = (nulls.constant > 0) & ~saturates
    if saturates.value:
        finding = "a curve that levels off fits {} better than a power of size does"
    elif holds.value:
        finding = "a power of size fits {} well, against a constant and a curve that levels off"
    else:
        finding = "a constant fits {} as well as a power of size does"
    refuted = saturates & (nulls.sigmoid < -study.rules.strong_delta_aic)
    evidence = finding.format(_peak(study))
    return Check("Beats the null models", holds, refuted, evidence, ("larger sizes",))


def climbs_out(study: Study) -> Resampled:
    """Whether χ at the largest size rises significantly towards an edge of the grid."""
    chi = study.pooled[-1].variance
    elevated = (_edges(chi) - chi.median()).z_score > study.z_limit()
    return (elevated & (_edges(chi) == chi.max())).any()


def is_resolved(curve: Curve) -> Resampled:
    """False if much of the rise falls between two controls whose samples do not overlap (±2σ)."""
    jump, rise = abs(curve.mean.diff()).max(), curve.mean.max() - curve.mean.min()
    return (jump <= 4 * np.sqrt(curve.variance.max())) | (jump <= rise / 3)


def _edges(vector: Resampled) -> Resampled:
    return vector[[0, -1]]


def _peak(study: Study) -> str:
    return "the variance's peak" + (" times the volume" if study.dimension else "")


def never(like: Resampled) -> Resampled:
    return like.map(np.zeros_like)


def _negligible_growth(study: Study) -> float:
    """The rule is an exponent of the volume."""
    return study.rules.negligible_growth * (study.dimension or 1)
