"""The paper's chain: its four tests of a transition, and the statistics that they read.

The susceptibility χ is a multiple of the variance of the judged value m, and the Binder cumulant is
U₄ = 1 − ⟨m⁴⟩ / 3⟨m²⟩² (Binder, Z. Phys. B 43, 119, 1981). docs/verdict.md marks what we had to
assume where the paper is silent.
"""

from dataclasses import dataclass

import numpy as np

from fss.stats import fits, modality
from fss.stats.curves import Curve
from fss.stats.fits import Fit, LineFit
from fss.stats.resampled import Resampled, stack, where
from fss.verdict.conclusions import Link, PaperVerdict, make_link
from fss.verdict.paper import crossings
from fss.verdict.paper.crossings import Crossings
from fss.verdict.phrases import show, show_binder
from fss.verdict.study import Study


@dataclass(frozen=True)
class PaperStatistics:
    """The statistics that the paper's tests and figures read, in the data and in every resample."""

    sharpening: Resampled
    """The slope, against size, of the mean's steepest slope."""
    crossings: Crossings
    peaks: Resampled
    """Each size's greatest χ."""
    power: Fit
    """The fit of a · size^(γ/ν) to the peaks."""
    saturating: Fit
    """The fit of a · (1 − e^(−b · size)) to the peaks, which stands for a crossover."""
    delta_aic: Resampled
    """The saturating fit's AIC less the power law's, so it is positive if the power law wins."""
    minima: Resampled
    """Each size's least U₄."""
    minima_line: LineFit
    """The line through the minima against inverse size, so its intercept is their limit."""


def gather(study: Study) -> PaperStatistics | None:
    """Compute the paper's statistics, or return None if there is too little data."""
    if study.shortfall():
        return None
    curves = study.curves
    sizes = study.sizes
    peaks = stack(study.susceptibility(curve).max() for curve in curves)
    minima = stack(curve.binder().min() for curve in curves)
    power = fits.power_law(sizes, peaks)
    saturating = fits.saturating(sizes, peaks)
    power_aic = fits.aic(power.squares, len(sizes), 2)
    saturating_aic = fits.aic(saturating.squares, len(sizes), 2)
    return PaperStatistics(
        sharpening=fits.line(sizes, stack(curve.steepest_slope() for curve in curves)).slope,
        crossings=crossings.find(curves, study.rules.branch_steps),
        peaks=peaks,
        power=power,
        saturating=saturating,
        delta_aic=saturating_aic - power_aic,
        minima=minima,
        minima_line=fits.line(1 / sizes, minima),
    )


def judge(study: Study, statistics: PaperStatistics | None) -> PaperVerdict:
    """Apply the paper's four tests to the statistics that `gather` gave for this study.

    The transition is supported if the first three hold, and rejected otherwise. The fourth names
    its order. The verdict is inconclusive only if there is too little data to test.
    """
    if statistics is None:
        return PaperVerdict("inconclusive", reason="; ".join(study.shortfall().values()))

    sharpens = statistics.sharpening > 0
    of_slopes = (
        f"the steepest slope changes by {show(statistics.sharpening.interval)} per unit of size"
    )

    dominant = statistics.crossings.dominant
    everywhere = statistics.crossings.everywhere
    drift = statistics.crossings.drift
    crosses = (dominant.number >= 2) & ~(_is_negative(drift) | _is_negative(-drift))
    pairs = len(statistics.crossings.inverse_sizes)
    of_crossings = (
        f"{dominant.number.value} of {pairs} pairs of sizes cross on the dominant branch "
        f"({everywhere.number.value:.0f} crossings in all); their drift is {show(drift.interval)}"
    )

    exponent = where(statistics.peaks.any(), statistics.power.parameter, np.nan)
    diverges = (exponent > 0) & (statistics.delta_aic > study.rules.delta_aic)
    of_peaks = f"γ/ν is {show(exponent.interval)} and ΔAIC is {show(statistics.delta_aic.interval)}"

    supported = sharpens & crosses & diverges
    limit = statistics.minima_line.intercept
    orders = _orders(study, limit, supported)
    is_bimodal = _is_bimodal(study)
    shape = "bimodal" if is_bimodal else "not bimodal"
    of_order = f"the Binder minimum tends to {show_binder(limit.interval)}; seeds are {shape}"

    links = [
        make_link("Sharpening", sharpens, of_slopes),
        make_link("Binder crossing", crosses, of_crossings),
        make_link("Not a crossover", diverges, of_peaks),
    ]
    return PaperVerdict(
        transition="supported" if supported.value else "rejected",
        order=orders.value,
        reason=_first_failure(links),
        transition_share=supported.recurrence,
        order_share=orders.recurrence,
        links=(*links, make_link("Order", orders != "unresolved", of_order)),
        f_c=dominant.mean.interval,
        spread=dominant.spread.interval,
        drift=drift.interval,
        delta_aic=statistics.delta_aic.interval,
        gamma_over_nu=exponent.interval,
        u4_min_limit=limit.interval,
        bimodal=is_bimodal,
        all_crossings_f_c=everywhere.mean.interval,
        all_crossings_spread=everywhere.spread.interval,
    )


def _first_failure(links: list[Link]) -> str:
    for number, link in enumerate(links, start=1):
        if not link.holds:
            return f"link {number} fails: {link.evidence}"
    return f"links 1 to {len(links)} hold"


def critical_cells(curve: Curve) -> list[int]:
    """Return the indices of the cell of greatest variance and of its neighbours.

    That is where two coexisting phases would show.
    """
    peak = curve.variance.argmax().value
    return list(range(max(peak - 1, 0), min(peak + 2, len(curve.controls))))


def _orders(study: Study, limit: Resampled, supported: Resampled) -> Resampled:
    """Name the order of a supported transition, from the `limit` of the Binder minima.

    A limit near zero means continuous. First order needs a negative limit, a minimum that stays
    negative after trimming, and bimodal seeds.
    """
    far_from_zero = ~(abs(limit) < study.rules.near_zero)
    negative = _is_negative(limit) & far_from_zero
    positive = _is_negative(-limit) & far_from_zero
    cells = study.largest.series.cells
    binder = study.largest.binder()

    def is_first_order(row: int) -> bool:
        # Trimming moves the minimum: the deepest cell is the one where a phase is rarest.
        draws = (study.bootstrap.draw(cells[i], row) for i in np.flatnonzero(binder.rows[row] < 0))
        survives = any(modality.trimmed_binder(values, study.rules.trim) < 0 for values in draws)
        return survives and _is_bimodal(study, row)

    candidates = (supported & negative).rows
    first_order = np.zeros(len(candidates), dtype=bool)
    for row in np.flatnonzero(candidates).tolist():
        first_order[row] = is_first_order(row)
    otherwise = where(supported & ~negative & ~positive, "continuous", "unresolved")
    return where(Resampled(first_order), "first-order", otherwise)


def _is_bimodal(study: Study, row: int = 0) -> bool:
    """Tell whether a critical cell of one of the two largest sizes is bimodal.

    `row` is a row of `Resampled.rows`: 0 for the data, or a resample's number.
    """
    cells = (curve.series.cells[i] for curve in study.curves[-2:] for i in critical_cells(curve))
    draws = (study.bootstrap.draw(cell, row) for cell in cells)
    return any(modality.is_bimodal(values, study.rules.gap_balance) for values in draws)


def _is_negative(statistic: Resampled) -> Resampled:
    """Tell whether the 95% interval, moved to each resample's value, lies below zero."""
    interval = statistic.interval
    return statistic + (interval.high - interval.value if interval else np.nan) < 0
