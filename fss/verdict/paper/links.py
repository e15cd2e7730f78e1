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
from fss.verdict import findings
from fss.verdict.conclusions import Link, PaperVerdict
from fss.verdict.paper import crossings
from fss.verdict.paper.crossings import Crossings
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
    curves, sizes = study.curves, study.sizes
    peaks = stack(study.susceptibility(curve).max() for curve in curves)
    minima = stack(curve.binder().min() for curve in curves)
    power, saturating = fits.power_law(sizes, peaks), fits.saturating(sizes, peaks)
    return PaperStatistics(
        fits.line(sizes, stack(curve.steepest_slope() for curve in curves)).slope,
        crossings.find(curves, study.rules.branch_steps),
        peaks,
        power,
        saturating,
        fits.aic(saturating.squares, len(sizes), 2) - fits.aic(power.squares, len(sizes), 2),
        minima,
        fits.line(1 / sizes, minima),
    )


def judge(study: Study, statistics: PaperStatistics | None) -> PaperVerdict:
    """Apply the paper's four tests to the statistics that `gather` gave for this study.

    The transition is supported if the first three hold, and rejected otherwise. The fourth names
    its order. The verdict is inconclusive only if there is too little data to test.
    """
    if statistics is None:
        return PaperVerdict("inconclusive", shortfalls=tuple(study.shortfall().values()))
    dominant, everywhere = statistics.crossings.dominant, statistics.crossings.everywhere
    drift, limit = statistics.crossings.drift, statistics.minima_line.intercept
    exponent = where(statistics.peaks.any(), statistics.power.parameter, np.nan)
    sharpens = statistics.sharpening > 0
    crosses = (dominant.number >= 2) & ~(_is_negative(drift) | _is_negative(-drift))
    diverges = (exponent > 0) & (statistics.delta_aic > study.rules.delta_aic)
    supported = sharpens & crosses & diverges
    orders = _orders(study, limit, supported)

    pairs = len(statistics.crossings.inverse_sizes)
    of_crossings = findings.BinderCrossings(
        pairs, dominant.number.value, everywhere.number.value, drift.interval
    )
    of_peaks = findings.PeakFits(exponent.interval, statistics.delta_aic.interval)
    of_order = findings.BinderMinimum(limit.interval, _is_bimodal(study))
    return PaperVerdict(
        transition="supported" if supported.value else "rejected",
        order=orders.value,
        transition_share=supported.recurrence,
        order_share=orders.recurrence,
        links=(
            Link.of("Sharpening", sharpens, findings.SlopeTrend(statistics.sharpening.interval)),
            Link.of("Binder crossing", crosses, of_crossings),
            Link.of("Not a crossover", diverges, of_peaks),
        ),
        order_link=Link.of("Order", orders != "unresolved", of_order),
        f_c=dominant.mean.interval,
        spread=dominant.spread.interval,
        drift=of_crossings.drift,
        delta_aic=of_peaks.delta_aic,
        gamma_over_nu=of_peaks.gamma_over_nu,
        u4_min_limit=of_order.limit,
        bimodal=of_order.is_bimodal,
        all_crossings_f_c=everywhere.mean.interval,
        all_crossings_spread=everywhere.spread.interval,
    )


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
    cells, binder = study.largest.series.cells, study.largest.binder()

    def is_first_order(row: int) -> bool:
        # Trimming moves the minimum: the deepest cell is the one where a phase is rarest.
        draws = (study.bootstrap.draw(cells[i], row) for i in np.flatnonzero(binder.rows[row] < 0))
        survives = any(modality.trimmed_binder(values, study.rules.trim) < 0 for values in draws)
        return survives and _is_bimodal(study, row)

    worth_asking = enumerate((supported & negative).rows)
    first_order = Resampled(
        np.array([bool(ask) and is_first_order(row) for row, ask in worth_asking])
    )
    otherwise = where(supported & ~negative & ~positive, "continuous", "unresolved")
    return where(first_order, "first-order", otherwise)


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
