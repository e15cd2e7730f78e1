"""The paper's four links, by its own rules (Bi et al., arXiv:2603.24746)."""

from dataclasses import dataclass

import numpy as np

from fss import crossings, fits, modality
from fss.bootstrap import estimate
from fss.crossings import Crossings
from fss.curves import Curve
from fss.fits import Fit
from fss.study import Study, by_size
from fss.verdicts import Link, PaperVerdict, show


@dataclass(frozen=True)
class Evidence:
    """Arrays are [resample] or [resample, size]."""

    sharpening: np.ndarray
    crossings: Crossings
    peaks: np.ndarray
    power: Fit
    saturating: Fit
    minima: np.ndarray
    minimum_slope: np.ndarray
    minimum_limit: np.ndarray

    @property
    def delta_aic(self) -> np.ndarray:
        n = self.peaks.shape[1]
        return fits.aic(self.saturating.squares, n, 2) - fits.aic(self.power.squares, n, 2)


def gather(study: Study) -> Evidence | None:
    if study.shortfall():
        return None
    curves, sizes = study.curves, study.sizes
    peaks = by_size([curve.susceptibility(study.dimension).max(axis=1) for curve in curves])
    minima = by_size([curve.binder().min(axis=1) for curve in curves])
    return Evidence(
        fits.line(sizes, by_size([curve.steepest_slope() for curve in curves]))[0],
        crossings.find(curves, study.rules.branch_steps),
        peaks,
        fits.power_law(sizes, peaks),
        fits.saturating(sizes, peaks),
        minima,
        *fits.line(1 / sizes, minima),
    )


def judge(study: Study, evidence: Evidence | None) -> PaperVerdict:
    if evidence is None:
        return PaperVerdict("inconclusive", reason="; ".join(study.shortfall().values()))
    found, delta_aic = evidence.crossings, evidence.delta_aic
    exponent = np.where(evidence.peaks.any(axis=1), evidence.power.parameter, np.nan)
    drifts = _is_negative(found.drift) | _is_negative(-found.drift)
    tests = {
        "Sharpening": (
            evidence.sharpening > 0,
            f"the steepest slope changes by {show(estimate(evidence.sharpening))} per unit of size",
        ),
        "Binder crossing": (
            (found.kept >= 2) & ~drifts,
            f"{found.kept[0]} of {found.branch.shape[1]} pairs of sizes cross on the dominant "
            f"branch ({found.count} crossings in all); their drift is "
            f"{show(estimate(found.drift))}",
        ),
        "Not a crossover": (
            (exponent > 0) & (delta_aic > study.rules.delta_aic),
            f"γ/ν is {show(estimate(exponent))} and ΔAIC is {show(estimate(delta_aic))}",
        ),
    }
    links = [Link(k, bool(ok[0]), float(ok[1:].mean()), text) for k, (ok, text) in tests.items()]
    supported = np.logical_and.reduce([ok for ok, _ in tests.values()])
    orders = _orders(study, evidence.minimum_limit, supported)
    named, limit = orders != "unresolved", estimate(evidence.minimum_limit)
    bimodal = _is_bimodal(study, 0)
    about = (
        f"the Binder minimum tends to {show(limit)}; seeds are {'' if bimodal else 'not '}bimodal"
    )
    failed = next((link for link in links if not link.holds), None)
    return PaperVerdict(
        "rejected" if failed else "supported",
        orders[0],
        f"link {links.index(failed) + 1} fails: {failed.evidence}"
        if failed
        else "links 1 to 3 hold",
        float((supported[1:] == supported[0]).mean()),
        float((orders[1:] == orders[0]).mean()),
        (*links, Link("Order", bool(named[0]), float(named[1:].mean()), about)),
        f_c=estimate(found.critical),
        spread=estimate(found.spread),
        drift=estimate(found.drift),
        delta_aic=estimate(delta_aic),
        gamma_over_nu=estimate(exponent),
        u4_min_limit=limit,
        bimodal=bimodal,
        all_crossings_f_c=estimate(found.all_mean),
        all_crossings_spread=estimate(found.all_spread),
    )


def critical_cells(curve: Curve) -> list[int]:
    """Where coexistence would show: the cell of greatest variance, and its neighbours."""
    peak = int(curve.variance[0].argmax())
    return list(range(max(peak - 1, 0), min(peak + 2, len(curve.controls))))


def _orders(study: Study, limit: np.ndarray, supported: np.ndarray) -> np.ndarray:
    near_zero = np.abs(limit) < study.rules.near_zero
    negative = _is_negative(limit) & ~near_zero
    positive = _is_negative(-limit) & ~near_zero
    orders = np.full(len(limit), "unresolved", dtype=object)
    orders[supported & ~negative & ~positive] = "continuous"
    cells, binder = study.curves[-1].series.cells, study.curves[-1].binder()
    for row in np.flatnonzero(supported & negative).tolist():
        # Trimming moves the minimum: the deepest cell is the one where a phase is rarest.
        draws = (study.bootstrap.draw(cells[i], row) for i in np.flatnonzero(binder[row] < 0))
        survives = any(modality.trimmed_binder(values, study.rules.trim) < 0 for values in draws)
        if survives and _is_bimodal(study, row):
            orders[row] = "first-order"
    return orders


def _is_bimodal(study: Study, row: int) -> bool:
    cells = (curve.series.cells[i] for curve in study.curves[-2:] for i in critical_cells(curve))
    draws = (study.bootstrap.draw(cell, row) for cell in cells)
    return any(modality.is_bimodal(values, study.rules.gap_balance) for values in draws)


def _is_negative(statistic: np.ndarray) -> np.ndarray:
    """Whether the 95% interval, moved to each resample's value, lies below zero."""
    found = estimate(statistic)
    return statistic + (found.high - found.value if found else np.nan) < 0
