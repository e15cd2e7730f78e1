"""A first guess at a collapse, from the data alone."""

import itertools
import math

import numpy as np

from fss.collapse.fit.form import Form
from fss.collapse.fit.points import Points
from fss.collapse.fit.terms import PARAMETERS, Frame
from observables.support.errors import UserError

_INV_NU_LIMITS = (0.02, 8.0)
_BETA_LIMITS = (-4.0, 4.0)
_INV_NUS = (0.4, 0.9, 1.8)
_MOST_POINTS = 240
_DESCENTS = 5
_TERMS = 10
_BLUR = 0.02
"""The share of a curve's range that is added to its errors, in quadrature.

Flat tails have tiny errors, and would otherwise outweigh the transition.
"""


def guess(points: Points, fixed: dict[str, float]) -> tuple[Frame, np.ndarray]:
    """Return the frame for all later fits, and the parameters from which they start.

    It tries a grid of critical points and exponents without corrections, and refines the best few.
    """
    frame = _frame(points, fixed)
    held = np.array([fixed.get(name, 0) for name in PARAMETERS])
    curves = points.by_size
    blurred = _blurred(points)
    forms = []
    for critical, inv_nu in itertools.product(_likely_criticals(curves[-1]), _INV_NUS):
        start = np.where(frame.free, [critical, inv_nu, _decay_at(curves, critical)], held)
        forms.append(_rough_form(blurred, frame, start))
    best = sorted(forms, key=lambda form: form.chi_squared)[:_DESCENTS]
    for form in best:
        form.descend()
    form = min(best, key=lambda form: form.chi_squared)
    return frame._replace(width=form.width), form.parameters


def with_background(points: Points, frame: Frame, plain: np.ndarray) -> np.ndarray:
    """Return the parameters from which the form with a background starts.

    A background misleads the `plain` estimates, so other exponents are tried beside them.
    """
    blurred = _blurred(points)
    forms = []
    critical, _, _ = plain
    others = [np.array([critical, inv_nu, 0]) for inv_nu in _INV_NUS]
    for candidate in (plain, *others):
        start = np.where(frame.free, candidate, plain)
        form = _rough_form(blurred, frame, start, with_background=True)
        form.descend()
        forms.append(form)
    return min(forms, key=lambda form: form.chi_squared).parameters


def _rough_form(
    points: Points, frame: Frame, start: np.ndarray, with_background: bool = False
) -> Form:
    """Make a form that is quick to fit, with no corrections and a spline of a fixed size."""
    form = Form(points, frame, start, corrected=False, with_background=with_background)
    form.terms = min(_TERMS, max(form.terms, len(points) // 3))
    return form


def _blurred(points: Points) -> Points:
    """Return at most `_MOST_POINTS` of the points, with `_BLUR` added to their errors."""
    ranges = np.concatenate([np.full(len(curve), np.ptp(curve.mean)) for curve in points.by_size])
    blurred = points.with_errors(np.hypot(points.error, _BLUR * ranges))
    every = math.ceil(len(points) / _MOST_POINTS)
    return blurred[np.arange(0, len(points), every)]


def _frame(points: Points, fixed: dict[str, float]) -> Frame:
    """Choose the units and bounds, and check the fixed parameters. The width is set later."""
    controls = points.control
    if not np.ptp(controls):
        raise UserError("a collapse needs more than one value of the control")
    bounds = np.array([(controls.min(), controls.max()), _INV_NU_LIMITS, _BETA_LIMITS])
    for name, (low, high) in zip(PARAMETERS, bounds, strict=True):
        if name == "critical":  # It may lie outside the data.
            low = -1e60
            high = 1e60
        if not low <= fixed.get(name, low) <= high:
            raise UserError(f"{name} = {fixed[name]:g} is outside its limits, {low:g} to {high:g}")
    return Frame(
        size=np.exp(np.log(points.sizes).mean()),
        width=1,
        control=max(np.ptp(controls), abs(np.median(controls))),
        free=np.array([name not in fixed for name in PARAMETERS]),
        bounds=bounds,
    )


def _likely_criticals(largest: Points) -> np.ndarray:
    """Return critical points to try, spread evenly over the points and over the mean's change."""
    shares = np.linspace(0.05, 0.95, 9)
    travelled = np.r_[0, np.abs(np.diff(largest.mean)).cumsum()]
    by_change = np.interp(shares * travelled[-1], travelled, largest.control)
    return np.unique([*np.quantile(largest.control, shares), *by_change])


def _decay_at(curves: list[Points], control: float) -> float:
    """Estimate β/ν from how the mean falls with size, as if this were the critical point."""
    means = np.array([np.interp(control, curve.control, curve.mean) for curve in curves])
    if not (np.all(means > 0) or np.all(means < 0)):
        return 0
    sizes = [curve.size[0] for curve in curves]
    slope, _ = np.polyfit(np.log(sizes), np.log(np.abs(means)), 1)
    return float(np.clip(-slope, *_BETA_LIMITS))
