"""The audit's tests of a transition. Each restates a claim of the paper so that noise fails it.

At a continuous transition, finite-size scaling (Fisher and Barber, Phys. Rev. Lett. 28, 1516, 1972)
makes the peak of the susceptibility χ grow as size^(γ/ν) and narrow as size^(−1/ν) around f_c. A
trend here is a slope against ln size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled, stack
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import Link, Remedy, make_link
from fss.verdict.phrases import show
from fss.verdict.study import Study


@dataclass(frozen=True)
class Check:
    """One of the audit's tests, as it came out in the data and in every resample."""

    name: str
    holds: Resampled
    refuted: Resampled
    """Whether the data speak significantly against its claim, and do not just fail to show it."""
    evidence: str
    remedies: tuple[Remedy, ...]
    """What could make it hold, if it does not."""

    @property
    def link(self) -> Link:
        return make_link(self.name, self.holds, self.evidence)


class Peaks(NamedTuple):
    """The height of the susceptibility's peak at each size."""

    log_heights: Resampled
    """ln χ. The number of seeds is left out: it says nothing about the system."""
    grid_errors: np.ndarray
    """The error in ln χ that comes from the spacing of the controls."""


def measure_peaks(study: Study) -> Peaks:
    peaks = [pooled.peak() for pooled in study.pooled]
    log_volumes = (study.dimension or 0) * np.log(study.sizes)
    log_heights = stack(peak.log_variance for peak in peaks) + log_volumes
    return Peaks(log_heights, np.array([peak.grid_error.value for peak in peaks]))


def sharpening(study: Study, phases: Phases) -> Check:
    """Test that the mean's steepest slope grows with size, and still does at the larger sizes.

    The slope's trend over its mean is the power of size that the evidence reports. The claim is
    refuted if that power is significantly below `negligible_sharpening`. Where two phases coexist,
    the mean soon jumps within one grid step, so the slope need not go on growing.
    """
    # With one bandwidth for all, a mean that does not depend on size has one slope at all sizes.
    bandwidth = float(np.median([pooled.bandwidth for pooled in study.pooled[study.upper]]))
    slopes = stack(pooled.cross_fitted_slope(bandwidth) for pooled in study.pooled)
    gain = fits.trend(study.sizes, slopes)
    level = slopes.mean()
    limit = study.z_limit()
    late = fits.trend(study.sizes[study.upper], slopes[study.upper])
    negligible = study.rules.negligible_sharpening * level
    steepens = gain.z_score > limit
    goes_on = ((late > negligible) & (late > gain / 2)) | phases.coexist
    refuted = ~steepens & ((gain - negligible).z_score < -limit) & (level.z_score > limit)

    if not steepens.value:
        claim = "does not steepen significantly with size"
    elif goes_on.value:
        claim = "steepens with size"
    else:
        claim = "steepens at the smaller sizes only"
    scale = abs(level.value) or 1
    evidence = (
        f"the mean {claim} (its steepest slope grows as size to the power "
        f"{show((gain / scale).interval)}, and {show((late / scale).interval)} in the upper half)"
    )
    holds = steepens & goes_on
    return Check("Sharpening", holds, refuted, evidence, ("more seeds", "larger sizes"))


def crossing(phases: Phases) -> Check:
    """Test that the variance's peak divides an ordered phase from a disordered one."""
    if not phases.orders.value:
        evidence = (
            "the relative spread of the samples does not fall significantly with size on either "
            "side of the variance's peak, as it would in an ordered phase"
        )
    elif not phases.disorders.value:
        evidence = "neither side of the variance's peak behaves as a disordered phase"
    elif phases.coexist.value:
        evidence = "at the variance's peak the samples form two phases, which size draws apart"
    else:
        evidence = "the relative spread of the samples falls with size on one side of the peak only"
    return Check("Binder crossing", phases.holds, never(phases.holds), evidence, ("more seeds",))


def common_boundary(study: Study) -> Check:
    """Test that the peaks of all sizes overlap, and move no faster than they narrow.

    Under finite-size scaling every size's peak covers f_c. A peak covers the controls at which the
    variance is not significantly below `peak_region` of its greatest.
    """
    starts = []
    ends = []
    for pooled in study.pooled:
        variance = pooled.variance
        high = (variance - study.rules.peak_region * variance.max()).z_score > -study.z_limit()
        # Out to the neighbouring controls, between which the peak could still be high.
        neighbours = np.pad(pooled.controls, 1, mode="edge")
        starts.append(high.argmax().look_up(neighbours))
        ends.append(high[::-1].argmax().look_up(neighbours[::-1]))
    start = stack(starts).max()
    end = stack(ends).min()
    overlap = start < end
    runs_away = outruns_its_narrowing(study)

    if not overlap.value:
        claim = "moves with size by more than its own width"
    elif runs_away.value:
        claim = "moves with size faster than it narrows"
    else:
        claim = f"covers {start.value:.4g} to {end.value:.4g} at every size"
    evidence = f"the variance's peak {claim}"
    return Check("Common boundary", overlap & ~runs_away, ~overlap, evidence, ("larger sizes",))


def outruns_its_narrowing(study: Study) -> Resampled:
    """Tell whether the variance's peak moves over `peak_drift` times as fast as it narrows.

    With s as the variance over its greatest, the width is ∫ s² df and the place is ∫ s² f df /
    width. A peak that closes in on f_c stays within about a width of it, so it moves as it narrows.
    In a long, thin system it creeps on as ln size, slowly enough for all the peaks to overlap.
    """
    places = []
    widths = []
    for pooled in study.pooled:
        shape = pooled.variance / pooled.variance.max().at_least(1e-300)
        weights = shape**2 * np.gradient(pooled.controls)
        width = weights.sum().at_least(1e-300)
        widths.append(width)
        places.append(weights.dot(pooled.controls) / width)
    drift = abs(fits.trend(study.sizes, stack(places)))
    narrowing = -fits.trend(study.sizes, stack(widths))
    # It only withholds support, so one standard error is enough.
    is_clear = (drift - narrowing).z_score > 1
    return is_clear & (drift > study.rules.peak_drift * narrowing)


def peak_inside(study: Study) -> Check:
    """Test that the variance peaks inside the grid, in the upper half of the sizes.

    At the largest size the peak must stand significantly above both edges.
    """
    upper = [pooled.variance for pooled in study.pooled[study.upper]]
    interior = stack(chi[1:-1].max() > _edges(chi).max() for chi in upper).all()
    chi = upper[-1]
    holds = interior & ((chi.max() - _edges(chi)).z_score > study.z_limit()).all()
    claim = "peaks" if holds.value else "has no clear peak"
    evidence = f"in the upper half of the sizes the variance {claim} inside the grid"
    remedy: Remedy = "more seeds" if interior.value else "wider grid"
    return Check("Peak inside the grid", holds, never(holds), evidence, (remedy,))


def growth(study: Study, peaks: Peaks, phases: Phases) -> Check:
    """Test that γ/ν, the trend of ln χ at its peak, is significant and not negligible.

    That must hold over all sizes, and again over their upper half. Where two phases coexist, a
    large size's peak falls between the controls, so the upper half's need not be significant.
    """
    overall = fits.trend(study.sizes, peaks.log_heights)
    late = fits.trend(study.sizes[study.upper], peaks.log_heights[study.upper])
    exponents = stack([overall, late])
    negligible = _negligible_growth(study)
    grows_overall, grows_late = exponents.z_score > study.z_limit()
    holds = grows_overall & (grows_late | phases.coexist) & (exponents > negligible).all()
    refuted = (exponents - negligible).z_score.min() < -study.z_limit()

    claim = "grows" if holds.value else "does not keep growing significantly"
    evidence = (
        f"{_peak_in_words(study)} {claim} with size (its power is {show(overall.interval)}, and "
        f"{show(late.interval)} in the upper half)"
    )
    return Check("Susceptibility grows", holds, refuted, evidence, ("larger sizes", "more seeds"))


def null_models(study: Study, peaks: Peaks) -> Check:
    """Test that a power of size fits the peaks better than a constant, and no worse than a sigmoid.

    The fits are compared by Akaike's information criterion (IEEE Trans. Autom. Control 19, 716,
    1974).
    """
    # A grid error that all sizes share cannot bend the curve.
    errors = np.hypot(peaks.log_heights.error, peaks.grid_errors - peaks.grid_errors.min())
    nulls = fits.null_tests(study.sizes, peaks.log_heights, errors)
    # Corrections to scaling bend a true power law a little, so the sigmoid must also level off.
    last = nulls.last_exponent
    levels_off = (last < nulls.first_exponent / 2) & (last < _negligible_growth(study))
    saturates = (nulls.sigmoid < -study.rules.delta_aic) & levels_off
    holds = (nulls.constant > 0) & ~saturates
    refuted = saturates & (nulls.sigmoid < -study.rules.strong_delta_aic)

    peak = _peak_in_words(study)
    if saturates.value:
        evidence = f"a curve that levels off fits {peak} better than a power of size does"
    elif holds.value:
        evidence = (
            f"a power of size fits {peak} well, against a constant and a curve that levels off"
        )
    else:
        evidence = f"a constant fits {peak} as well as a power of size does"
    return Check("Beats the null models", holds, refuted, evidence, ("larger sizes",))


def climbs_out(study: Study) -> Resampled:
    """Tell whether χ at the largest size rises significantly towards an edge of the grid."""
    chi = study.pooled[-1].variance
    elevated = (_edges(chi) - chi.median()).z_score > study.z_limit()
    return (elevated & (_edges(chi) == chi.max())).any()


def is_resolved(curve: Curve) -> Resampled:
    """Tell whether the controls are close enough to follow the mean's rise.

    They are not if over a third of it falls between two controls whose samples do not overlap
    (±2σ).
    """
    jump = abs(curve.mean.diff()).max()
    rise = curve.mean.max() - curve.mean.min()
    return (jump <= 4 * np.sqrt(curve.variance.max())) | (jump <= rise / 3)


def _peak_in_words(study: Study) -> str:
    return "the variance's peak times the volume" if study.dimension else "the variance's peak"


def _edges(vector: Resampled) -> Resampled:
    return vector[[0, -1]]


def never(like: Resampled) -> Resampled:
    """Return False for the data and for every resample of `like`."""
    return like.map(np.zeros_like)


def _negligible_growth(study: Study) -> float:
    """Convert the rule `negligible_growth` from a power of the volume to a power of size."""
    return study.rules.negligible_growth * (study.dimension or 1)
