"""The audit's Binder crossing, which asks whether the largest size's peak divides two phases.

With m measured from its value in the disordered phase, the ratio ⟨m²⟩ / ⟨m⟩² falls with size in
an ordered phase and rises in a disordered one. It is the lowest of Binder's ratios, and the least
noisy. At a crossover the system stays ordered on both sides, if only weakly.

Beside a first-order transition the ratio overshoots, because a few samples are in the other phase,
and then falls with size on both flanks (Vollmayr and others, Z. Phys. B 91, 113, 1993). There the
two phases show at the peak itself, as two groups of samples that size draws apart. At a rounded
jump the groups merge.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.interpolation import Line, find_zeros
from fss.stats.resampled import Estimate, Resampled, stack, where
from fss.verdict.study import Study

_FOOT = 0.001
"""A flank of the peak ends at this share of its height, or at the grid's edge."""
_SHOULDER = 0.2
"""It starts after this share of its fall, in logarithms: a peak can lie well inside one phase."""
_FLAT = 5 / 9
"""The bimodality coefficient of a uniform distribution, and of an exponential one."""


class Flanks(NamedTuple):
    """The largest size's controls on each side of its peak, from the peak outwards."""

    ordered: np.ndarray
    disordered: np.ndarray


@dataclass(frozen=True)
class Phases:
    """How the two flanks of the variance's peak behave as size grows."""

    origin: float
    """The value from which m is measured."""
    flanks: Flanks
    orders: Resampled
    """Whether the ratio falls significantly with size on the ordered flank."""
    disorders: Resampled
    """Whether the other flank is a second phase, towards whose value the mean falls with size."""
    coexist: Resampled
    """Whether the samples at the peak form two groups that grow more distinct with size.

    The ratio must also fall on one flank and the mean on the other, which a drifting peak fails.
    """

    @property
    def holds(self) -> Resampled:
        return self.orders & self.disorders


def find(study: Study) -> Phases:
    """Test both flanks, with m measured from the study's least value or else its greatest.

    The greatest is used only if it shows more of the two phases. For a magnetisation or a cluster's
    share the least value is nearly the usual origin, 0.
    """
    cells = [cell for curve in study.curves for cell in curve.series.cells]
    below = about(study, np.min([cell.values.min() for cell in cells]))
    above = about(study, np.max([cell.values.max() for cell in cells]))
    return max(below, above, key=lambda phases: (phases.holds.value, phases.orders.value))


def about(study: Study, origin: float) -> Phases:
    """Test both flanks of the peak, with m measured from `origin`."""
    flanks = _flanks(study, origin)
    ratios = [Line(curve.controls, log_ratio(curve, origin)) for curve in study.curves]
    means = [Line(curve.controls, np.log(_distance(curve, origin))) for curve in study.curves]
    orders = _trend(*_on_flank(study, ratios, flanks.ordered)).z_score < -study.z_limit(tests=2)
    # Disorder shows in two nearly independent ways, each too weak alone at 50 samples: the ratio
    # rises, and the mean falls ever faster with size (Barber and Selke, 1982).
    score = _trend(*_on_flank(study, ratios, flanks.disordered)).z_score
    sizes, log_means = _on_flank(study, means, flanks.disordered)
    if len(sizes) > 2:
        score = score - fits.curvature(sizes, log_means).z_score
    fans_out = (_trend(sizes, log_means) < 0) & (score > 0)
    # Not in logarithms, where one stray sample among zeros would be a significant fall.
    falls = _trend(sizes, np.exp(log_means)).z_score < -study.z_limit()
    coexist = _splits(study) & orders & falls
    return Phases(float(origin), flanks, orders, fans_out | coexist, coexist)


def _splits(study: Study) -> Resampled:
    """Tell whether the samples at the variance's peak near two points as size grows.

    Their bimodality coefficient must be significantly above a flat distribution's in the upper half
    of the sizes, and must rise with size, both over all sizes and over that half.
    """
    coefficients = stack(curve.bimodality().at(curve.variance.argmax()) for curve in study.curves)
    upper = coefficients[study.upper]
    trends = stack([_trend(study.sizes, coefficients), _trend(study.sizes[study.upper], upper)])
    return ((upper.mean() - _FLAT).z_score > study.z_limit()) & (trends > 0).all()


def log_ratio(curve: Curve, origin: float) -> Resampled:
    """Return ln(⟨m²⟩ / ⟨m⟩²) = ln(1 + Var(m) / ⟨m⟩²) at each control, with m from `origin`."""
    return np.log1p(curve.variance / _distance(curve, origin) ** 2)


def critical_point(study: Study, phases: Phases) -> Estimate | None:
    """Estimate f_c, where the ratio stops falling with size. It is None without two phases.

    The interval reaches 1.96 standard errors to each side, plus half a grid step, plus twice the
    distance to the estimate from the upper half of the sizes alone. If the phases coexist, the
    ratio need not stop falling. Then f_c is the largest size's peak, and the distance is to the
    middle size's.
    """
    if not phases.holds.value:
        return None
    start = phases.flanks.ordered[0]
    end = phases.flanks.disordered[-1]
    controls = study.largest.controls
    controls = controls[(controls >= min(start, end)) & (controls <= max(start, end))]
    ratios = [Line(curve.controls, log_ratio(curve, phases.origin)) for curve in study.curves]

    def crossing(sizes: slice) -> Resampled:
        chosen = stack(line.inside(controls) for line in ratios[sizes])
        trends = fits.trend(study.sizes[sizes], chosen).map(np.nan_to_num)
        starts = trends[0].map(lambda rows: np.full_like(rows, start))
        zero = find_zeros(controls, trends).nearest(starts)
        return where(np.isfinite(zero), zero, end)

    if phases.coexist.value:
        peaks = [pooled.variance.argmax().look_up(pooled.controls) for pooled in study.pooled]
        place = peaks[-1]
        other = peaks[study.upper.start]
    else:
        place = crossing(slice(None))
        other = crossing(study.upper)
    spacing = np.interp(place.value, controls[1:], np.diff(controls)) if len(controls) > 1 else 0
    margin = float(1.96 * place.error + spacing / 2 + 2 * abs(other.value - place.value))
    return Estimate(place.value, place.value - margin, place.value + margin)


def _distance(curve: Curve, origin: float) -> Resampled:
    """Return the mean's distance from the origin, kept just above 0 so that it can divide."""
    distance = abs(curve.mean - origin)
    return distance.at_least(1e-6 * distance.value.max() or 1)


def _flanks(study: Study, origin: float) -> Flanks:
    """Find both flanks of the largest size's peak. The one farther from `origin` is ordered."""
    largest = study.pooled[-1]
    variance = largest.variance.value
    places = np.arange(len(largest.controls))
    peak = variance.argmax()

    def flank(outwards: np.ndarray) -> np.ndarray:
        heights = np.minimum.accumulate(variance[outwards]) / (variance[peak] or 1)
        top = max(heights[-1], _FOOT) ** _SHOULDER
        first = min((heights > top).sum(), len(outwards) - 1)
        return outwards[first : max((heights >= _FOOT).sum(), first + 1)]

    sides = (flank(places[peak::-1]), flank(places[peak:]))
    near, far = sorted(sides, key=lambda side: abs(largest.mean.value[side].mean() - origin))
    return Flanks(
        ordered=_spanned(largest.curve.controls, largest.controls[far]),
        disordered=_spanned(largest.curve.controls, largest.controls[near]),
    )


def _spanned(controls: np.ndarray, flank: np.ndarray) -> np.ndarray:
    """Return all the controls between the flank's ends, in its order."""
    inside = controls[(controls >= flank.min()) & (controls <= flank.max())]
    return inside if flank[0] <= flank[-1] else inside[::-1]


def _on_flank(study: Study, lines: list[Line], flank: np.ndarray) -> tuple[np.ndarray, Resampled]:
    """Return the sizes that cover the flank's start, and their means over the part they share."""
    covering = [i for i, line in enumerate(lines) if line.covers(flank[:1]).all()]
    shared = flank[np.all([lines[i].covers(flank) for i in covering], axis=0)]
    return study.sizes[covering], stack(lines[i].at(shared).mean() for i in covering)


def _trend(sizes: np.ndarray, values: Resampled) -> Resampled:
    """Return the slope against ln size, or 0 if there is a single size."""
    return fits.trend(sizes, values).map(np.nan_to_num)
