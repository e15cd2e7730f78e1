"""The paper's four links, by its own rules."""

from dataclasses import dataclass

import numpy as np

from fss.stats import fits, modality
from fss.stats.curves import Curve
from fss.stats.fits import Fit, LineFit
from fss.stats.resampled import Resampled, stack, where
from fss.verdict.conclusions import Link, PaperVerdict, show
from fss.verdict.paper import crossings
from fss.verdict.paper.crossings import Crossings
from fss.verdict.study import Study


@dataclass(frozen=True)
class PaperStatistics:
    sharpening: Resampled
    crossings: Crossings
    peaks: Resampled
    """Of the susceptibility, by size."""
    power: Fit
    saturating: Fit
    delta_aic: Resampled
    minima: Resampled
    """Of U₄, by size."""
    minima_line: LineFit
    """Against inverse size, so its intercept is their limit."""


def gather(study: Study) -> PaperStatistics | None:
    if study.shortfall():
        return None
    curves, sizes = study.curves, study.sizes
    peaks = stack(curve.susceptibility(study.dimension).max() for curve in curves)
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


def judge(study: Study, evidence: PaperStatistics | None) -> PaperVerdict:
    if evidence is None:
        return PaperVerdict("inconclusive", reason="; ".join(study.shortfall().values()))
    found, delta_aic, sharpening = evidence.crossings, evidence.delta_aic, evidence.sharpening
    dominant, drift, limit = found.dominant, found.drift, evidence.minima_line.intercept
    exponent = where(evidence.peaks.any(), evidence.power.parameter, np.nan)
    sharpens = sharpening > 0
    crosses = (dominant.number >= 2) & ~(_is_negative(drift) | _is_negative(-drift))
    diverges = (exponent > 0) & (delta_aic > study.rules.delta_aic)
    links = [
        Link.of(
            "Sharpening",
            sharpens,
            f"the steepest slope changes by {show(sharpening.interval)} per unit of size",
        ),
        Link.of(
            "Binder crossing",
            crosses,
            f"{dominant.number.value} of {len(found.inverse_sizes)} pairs of sizes cross on the "
            f"dominant branch ({found.everywhere.number.value:.0f} crossings in all); their drift "
            f"is {show(drift.interval)}",
        ),
        Link.of(
            "Not a crossover",
            diverges,
            f"γ/ν is {show(exponent.interval)} and ΔAIC is {show(delta_aic.interval)}",
        ),
    ]
    supported = sharpens & crosses & diverges
    orders, bimodal = _orders(study, limit, supported), _is_bimodal(study)
    about_order = (
        f"the Binder minimum tends to {show(limit.interval)}; "
        f"seeds are {'bimodal' if bimodal else 'not bimodal'}"
    )
    failures = (
        f"link {number} fails: {link.evidence}"
        for number, link in enumerate(links, start=1)
        if not link.holds
    )
    return PaperVerdict(
        transition="supported" if supported.value else "rejected",
        order=orders.value,
        reason=next(failures, "links 1 to 3 hold"),
        transition_share=supported.recurrence,
        order_share=orders.recurrence,
        links=(*links, Link.of("Order", orders != "unresolved", about_order)),
        f_c=dominant.mean.interval,
        spread=dominant.spread.interval,
        drift=drift.interval,
        delta_aic=delta_aic.interval,
        gamma_over_nu=exponent.interval,
        u4_min_limit=limit.interval,
        bimodal=bimodal,
        all_crossings_f_c=found.everywhere.mean.interval,
        all_crossings_spread=found.everywhere.spread.interval,
    )


def critical_cells(curve: Curve) -> list[int]:
    """Where coexistence would show: the cell of greatest variance, and its neighbours."""
    peak = curve.variance.argmax().value
    return list(range(max(peak - 1, 0), min(peak + 2, len(curve.controls))))


def _orders(study: Study, limit: Resampled, supported: Resampled) -> Resampled:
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
    """In one row of `Resampled.rows`: by default, in the data."""
    cells = (curve.series.cells[i] for curve in study.curves[-2:] for i in critical_cells(curve))
    draws = (study.bootstrap.draw(cell, row) for cell in cells)
    return any(modality.is_bimodal(values, study.rules.gap_balance) for values in draws)


def _is_negative(statistic: Resampled) -> Resampled:
    """Whether the 95% interval, moved to each resample's value, lies below zero."""
    found = statistic.interval
    return statistic + (found.high - found.value if found else np.nan) < 0
