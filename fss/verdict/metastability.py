"""The search for a control at which both starts stay in their own phases, unchanged.

On a lattice, the loop of a first-order transition narrows quickly, as the other phase nucleates in
one run after another. Yet inside the loop the typical run of each start does not change at all.
Under slow relaxation, by contrast, all runs keep drifting.
"""

import numpy as np
from scipy import stats

from fss.stats.curves import Curve

_LEAST_JUMP = 0.4
"""The phases must differ by this share of the value's whole change across the grid."""
_SPAN, _MOST_DRIFT = 8, 0.15
"""While the time grows by the first factor, the medians of both starts together may move by the
second share of their distance. Over a shorter span they may move less, in proportion."""
_MOST_DEVIATIONS = 3
"""Each median may move by this many standard deviations of its start's earlier samples."""
_MOST_ORDER = 0.125
"""The disordered start may have this share of the order that it reaches anywhere in the grid.

Domains that grow at a continuous transition give it nearly as much at one control as at another.
"""


def control_of(
    curves: dict[float, tuple[Curve, Curve]], scale: float, alpha: float
) -> float | None:
    """Return the control at which the starts are furthest apart and at rest, or None if none is.

    `curves` has the ordered and the disordered start's curve at each time, and `scale` is the
    value's whole change. The starts must also differ in Mann and Whitney's (1947) rank test.
    """
    last = max(curves)
    first = max((time for time in curves if time <= last / _SPAN), default=min(curves))
    if last < 4 * first:
        return None
    most_drift = _MOST_DRIFT * min(1, last / first / _SPAN)
    cells = [
        {x: cell.values for x, cell in zip(curve.controls, curve.series.cells, strict=True)}
        for curve in (*curves[last], *curves[first])
    ]
    shared, distances = sorted(set.intersection(*map(set, cells))), {}
    of_disordered = np.array([np.median(cells[1][control]) for control in shared])
    for control in shared:
        samples = [each[control] for each in cells]
        now, before = np.reshape([np.median(each) for each in samples], (2, 2))
        (ordered, disordered), drifts = now, np.abs(now - before)
        distance = abs(ordered - disordered)
        if distance < _LEAST_JUMP * scale or drifts.sum() > most_drift * distance:
            continue
        order = np.sign(ordered - disordered) * (disordered - of_disordered)
        deviations = np.array([stats.iqr(each, scale="normal") for each in samples[-2:]])
        if (
            order.max() <= _MOST_ORDER * np.ptp(order)
            and (drifts <= _MOST_DEVIATIONS * deviations).all()
            and stats.mannwhitneyu(*samples[:2]).pvalue < alpha / len(shared)
        ):
            distances[float(control)] = distance
    return max(distances, key=distances.__getitem__, default=None)
