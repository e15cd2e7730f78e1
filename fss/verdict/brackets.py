"""The bracket: where each of two starts is halfway up its rise, for each size and time.

A disordered start orders late, and an ordered one melts late. So the threshold of unlimited time
lies between their midpoints, and the *gap* between them closes as both approach it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.data.two_starts import TwoStarts
from fss.stats import rises
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled
from fss.stats.samples import Samples
from fss.verdict import metastability
from fss.verdict.rules import Rules
from fss.verdict.study import FEWEST_CONTROLS, Study

_CLEAR_RISE = 5
"""A size's means must span this many of their typical standard errors, or they are only noise."""


@dataclass(frozen=True)
class End:
    """One start's end of a bracket."""

    midpoint: Resampled
    """The control at which its mean is halfway up. It stops at the edge of the grid."""
    is_inside: bool
    """Whether the mean does pass halfway inside the grid."""
    width: float
    """The range of the control from a quarter of the rise to three quarters."""
    resolution: float
    """The standard error that the grid's step adds to the midpoint."""

    @classmethod
    def of(cls, curve: Curve, low: float, high: float, direction: int) -> "End":
        """Place a curve that goes from `low` to `high`, along the controls if `direction` is 1."""
        order = slice(None, None, direction)
        x, y = curve.controls[order], ((curve.mean - low) / (high - low))[order]
        width = rises.passage(x, y, rises.UPPER) - rises.passage(x, y, rises.LOWER)
        is_inside = bool(y.value[0] < 0.5 < y.value[-1])
        return cls(rises.passage(x, y), is_inside, abs(width.value), rises.resolution(x, y.value))


@dataclass(frozen=True)
class Bracket:
    """Both ends at one size and time."""

    time: float
    ordered: End
    disordered: End
    side: int
    """1 if the ordered phase lies at the higher controls, and otherwise −1."""

    @property
    def gap(self) -> Resampled:
        """The range of the control in which each start is still in its own phase."""
        return self.side * (self.disordered.midpoint - self.ordered.midpoint)

    @property
    def centre(self) -> Resampled:
        return (self.disordered.midpoint + self.ordered.midpoint) / 2

    @property
    def is_inside(self) -> bool:
        """Whether both ends are inside the grid. If not, the gap is only a lower bound."""
        return self.ordered.is_inside and self.disordered.is_inside

    @property
    def width(self) -> float:
        return (self.ordered.width + self.disordered.width) / 2

    @property
    def resolution(self) -> float:
        """The standard error that the grid's step adds to the gap."""
        return float(np.hypot(self.ordered.resolution, self.disordered.resolution))


@dataclass(frozen=True)
class SizeBrackets:
    """One size's brackets, from its last time back."""

    size: float
    in_time: list[Bracket]
    freedom: int
    """The degrees of freedom of their errors: the independent runs, less one."""
    metastable_at: float | None
    """A control at which each start has stayed in its own phase through the late times, if any."""

    @property
    def last(self) -> Bracket:
        return self.in_time[0]


def measure(starts: TwoStarts, rules: Rules, rise: pd.Series | None = None) -> list[SizeBrackets]:
    """Return the brackets of each size whose value changes clearly across at least three controls.

    `rise` gives the rows' values on a known scale, from 0 in disorder to 1 in order. Without it,
    the scale of a size runs from the least to the greatest of its means at the last time.
    """
    times = starts.doublings()
    curves = _curves(starts.rows, starts.rows["value"] if rise is None else rise, times, rules)
    scales = {}
    for size, in_time in curves.items():
        means = np.concatenate([curve.mean.value for curve in in_time[0]])
        error = np.concatenate([curve.mean.error for curve in in_time[0]]).mean()
        if rise is not None or np.ptp(means) > max(_CLEAR_RISE * error, 1e-9 * abs(means).max()):
            scales[size] = (means.min(), means.max()) if rise is None else (0, 1)
    if not scales:
        return []
    trend = sum(np.cov(x.controls, x.mean.value)[0, 1] for size in scales for x in curves[size][0])
    direction = -1 if trend < 0 else 1
    ends = {
        size: [[End.of(curve, low, high, direction) for curve in pair] for pair in curves[size]]
        for size, (low, high) in scales.items()
    }
    # A value may be higher or lower in order, so only the starts tell which side is ordered.
    lead = sum(b.midpoint.value - a.midpoint.value for pairs in ends.values() for a, b in pairs)
    side = direction if rise is not None else -1 if lead < 0 else 1
    return [
        SizeBrackets(
            size,
            [Bracket(time, a, b, side) for time, (a, b) in zip(times[size], pairs, strict=False)],
            max(1, min(_runs(curve) for curve in curves[size][0]) - 1),
            metastability.control_of(
                dict(zip(times[size], curves[size], strict=False)),
                float(np.ptp(scales[size])),
                rules.alpha,
            ),
        )
        for size, pairs in ends.items()
    ]


def _curves(
    rows: pd.DataFrame, values: pd.Series, times: dict[float, list[float]], rules: Rules
) -> dict[float, list[tuple[Curve, Curve]]]:
    """Return each size's ordered and disordered curve at each of its times, in shared resamples."""
    place_of = np.full(len(rows), -1)
    for size, own_times in times.items():
        for place, time in enumerate(own_times):
            place_of[(rows["size"].to_numpy() == size) & (rows["time"].to_numpy() == time)] = place
    used = place_of >= 0
    sizes, controls, seeds = rows.loc[used, ["size", "control", "seed"]].to_numpy(float).T
    study: Study | None = None
    curves: dict[float, list[tuple[Curve, Curve]]] = {}
    for place in range(max(map(len, times.values()), default=0)):
        of_starts = []
        for is_ordered in (True, False):
            own = values.where((rows["is_ordered"] == is_ordered) & (place_of == place))
            samples = Samples.from_columns(sizes, controls, seeds, own.to_numpy(float)[used])
            samples = samples.having(1, FEWEST_CONTROLS)
            study = study.of_other(samples) if study else Study.of(samples, rules, independent=True)
            of_starts.append({curve.size: curve for curve in study.every_curve})
        ordered, disordered = of_starts
        for size in sorted(ordered.keys() & disordered.keys()):
            if len(curves.get(size, ())) == place:
                curves.setdefault(size, []).append((ordered[size], disordered[size]))
    return curves


def _runs(curve: Curve) -> int:
    return len(np.unique(np.hstack([cell.seeds for cell in curve.series.cells])))
