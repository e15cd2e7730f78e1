"""A first guess at a collapse, from the data alone."""

import itertools

import numpy as np

from fss.collapse.fit.form import PARAMETERS, Form, Frame
from fss.collapse.fit.points import Points
from observables.support.errors import UserError

_INV_NU_LIMITS, _BETA_LIMITS = (0.02, 8.0), (-4.0, 4.0)
_INV_NUS = (0.4, 0.9, 1.8)
_MOST_POINTS, _DESCENTS, _TERMS = 240, 5, 10
_BLUR = 0.02
"""The share of a curve's range that is added to its errors, in quadrature.

Flat tails have tiny errors, and would otherwise outweigh the transition.
"""


def guess(points: Points, fixed: dict[str, float]) -> tuple[Frame, np.ndarray]:
    """Return the frame for all later fits, and the parameters from which they start.

    It tries a grid of critical points and exponents without corrections, and refines the best few.
    """
    frame, held = _frame(points, fixed), np.array([fixed.get(name, 0) for name in PARAMETERS])
    curves = points.by_size
    blurred, forms = _blurred(points), []
    for critical, inv_nu in itertools.product(_likely_criticals(curves[-1]), _INV_NUS):
        start = np.where(frame.free, [critical, inv_nu, _decay_at(curves, critical)], held)
        forms.append(form := Form(blurred, frame, start, corrected=False))
        form.terms = min(_TERMS, max(form.terms, len(blurred) // 3))
    best = sorted(forms, key=lambda form: form.squares)[:_DESCENTS]
    for form in best:
        form.descend()
    form = min(best, key=lambda form: form.squares)
    return frame._replace(width=form.width), form.parameters


def with_background(points: Points, frame: Frame, plain: np.ndarray) -> np.ndarray:
    """Return the parameters from which the form with a background starts.

    A background misleads the `plain` estimates, so other exponents are tried beside them.
    """
    blurred, forms = _blurred(points), []
    for other in (plain, *(np.array([plain[0], inv_nu, 0]) for inv_nu in _INV_NUS)):
        start = np.where(frame.free, other, plain)
        forms.append(form := Form(blurred, frame, start, corrected=False, with_background=True))
        form.terms = min(_TERMS, max(form.terms, len(blurred) // 3))
        form.descend()
    return min(forms, key=lambda form: form.squares).parameters


def _blurred(points: Points) -> Points:
    """Return at most `_MOST_POINTS` of the points, with `_BLUR` added to their errors."""
    ranges = np.concatenate([np.full(len(each), np.ptp(each.mean)) for each in points.by_size])
    blurred = points.with_errors(np.hypot(points.error, _BLUR * ranges))
    return blurred[np.arange(0, len(points), -(-len(points) // _MOST_POINTS))]


def _frame(points: Points, fixed: dict[str, float]) -> Frame:
    """Choose the units and bounds, and check the fixed parameters. The width is set later."""
    controls = points.control
    if not np.ptp(controls):
        raise UserError("a collapse needs more than one value of the control")
    bounds = np.array([(controls.min(), controls.max()), _INV_NU_LIMITS, _BETA_LIMITS])
    for name, (low, high) in zip(PARAMETERS, bounds, strict=True):
        if name == "critical":  # It may lie outside the data.
            low, high = -1e60, 1e60
        if not low <= fixed.get(name, low) <= high:
            raise UserError(f"{name} = {fixed[name]:g} is outside its limits, {low:g} to {high:g}")
    size, unit = (
        np.exp(np.log(points.sizes).mean()),
        max(np.ptp(controls), abs(np.median(controls))),
    )
    return Frame(size, 1, unit, np.array([name not in fixed for name in PARAMETERS]), bounds)


def _likely_criticals(largest: Points) -> np.ndarray:
    """Return critical points to try, spread evenly over the points and over the mean's change."""
    shares = np.linspace(0.05, 0.95, 9)
    travelled = np.r_[0, np.abs(np.diff(largest.mean)).cumsum()]
    by_change = np.interp(shares * travelled[-1], travelled, largest.control)
    return np.unique([*np.quantile(largest.control, shares), *by_change])


def _decay_at(curves: list[Points], control: float) -> float:
    """Estimate β/ν from how the mean falls with size, as if this were the critical point."""
    means = np.array([np.interp(control, each.control, each.mean) for each in curves])
    if not (np.all(means > 0) or np.all(means < 0)):
        return 0
    slope, _ = np.polyfit(np.log([each.size[0] for each in curves]), np.log(np.abs(means)), 1)
    return float(np.clip(-slope, *_BETA_LIMITS))
