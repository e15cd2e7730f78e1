"""Finding each size's rise with a few seeds, before many are spent on its width."""

from collections.abc import Iterable

import numpy as np

from fss.advice.scope import Design, Scope, stride_of
from fss.advice.situation import FEW, DesignBuilder, Proposal, Situation
from fss.stats.rises import Axis, Rise

_ENOUGH_TO_FIND = 16
"""If this many seeds in each cell near a rise do not show it, more will not."""
_ACROSS = np.array([0.18, 0.5, 0.82])
"""The heights of the rise at which it is looked for."""
_BELOW = 3
"""A cell this many widths below the midpoint lies on the plateau."""
_GUESS_ERROR = 0.16
"""A new size's midpoint is predicted to about this share."""
_LEAST_SHARE = 1e-3
"""On a logarithmic axis, the search stays above this share of the least control above 0."""


def first_look(scope: Scope) -> Proposal:
    """Propose a few seeds at the smallest size, which also measure the speed of training."""
    builder = DesignBuilder(Design(), scope)
    size = scope.asked.sizes[0]
    for control in _ends_and_middle(scope.asked.controls(size)):
        builder.raise_to(size, control, FEW)
    return Proposal(builder.design, ("wider grid",))


def propose(situation: Situation, sizes: Iterable[float]) -> Proposal | None:
    """Propose a few seeds for each of these sizes that has something left to find."""
    builder = DesignBuilder(situation.design, situation.scope)
    for size in sizes:
        if size not in situation.design.sizes:
            for control in _guessed_controls(situation, builder, size):
                builder.raise_to(size, control, FEW)
        elif situation.measured and (rise := situation.rises.get(size)):
            _search(situation, builder, size, rise, situation.measured.surface.axis)
    return builder.proposal()


def controls_at(
    builder: DesignBuilder, size: float, rise: Rise, axis: Axis, heights: np.ndarray
) -> list[float]:
    """Return the distinct controls that can be sampled near these heights of a rise."""
    targets = axis.control(rise.positions_at(heights))
    tolerances = np.abs(np.gradient(targets)) / 3
    near = (builder.control_near(size, *pair) for pair in zip(targets, tolerances, strict=True))
    return [control for control in dict.fromkeys(near) if control > 0 or not axis.is_logarithmic]


def _search(
    situation: Situation, builder: DesignBuilder, size: float, rise: Rise, axis: Axis
) -> None:
    means = rise.cells.means.value
    if not means.min() < 0.5 < means.max():
        for control in _beyond(situation, builder, size, axis, is_ahead=means.max() <= 0.5):
            builder.raise_to(size, control, FEW)
    elif not rise.is_resolved:
        for control in controls_at(builder, size, rise, axis, _ACROSS):
            builder.raise_to(
                size, control, min(_ENOUGH_TO_FIND, builder.seeds_at(size, control) + FEW)
            )
    elif situation.measured and situation.measured.threshold.width_of == "accuracy":
        reach = _BELOW * np.median(rise.typical_curves.width)
        if rise.cells.positions[0] > rise.centre.value - 0.8 * reach:
            farthest = rise.cells.positions[0] - _stride(situation, rise, axis)
            target, beside = axis.control(
                max(farthest, rise.centre.value - reach) + np.r_[0, 0.1 * reach]
            )
            builder.raise_to(size, builder.control_near(size, target, abs(beside - target)), FEW)


def _beyond(
    situation: Situation, builder: DesignBuilder, size: float, axis: Axis, is_ahead: bool
) -> list[float]:
    """Return controls up to one stride past those that show no rise.

    A leap to the limit would leave a handful of examples on one side of the split, or let training
    diverge. Until some size has shown which way the rise goes, both ends are tried.
    """
    rise = situation.rises[size]
    histories = situation.grid.histories
    is_known = any(other.is_inside for other in situation.rises.values())
    sides = (
        [1 if is_ahead else -1]
        if is_known or (histories and histories.is_along_fraction)
        else [1, -1]
    )
    offsets = _stride(situation, rise, axis) * np.array([0.5, 1])
    controls = []
    for side in sides:
        edge = rise.cells.positions[-1 if side > 0 else 0]
        targets = axis.control(edge + side * offsets)
        if axis.is_logarithmic:
            asked = [control for _, control in situation.scope.asked.seeds if control > 0]
            targets = targets[targets > _LEAST_SHARE * min(asked, default=0)]
        spacing = np.abs(targets - axis.control(edge))
        controls += [
            builder.control_near(size, x, gap / 8) for x, gap in zip(targets, spacing, strict=True)
        ]
    return controls


def _stride(situation: Situation, rise: Rise, axis: Axis) -> float:
    if not axis.is_logarithmic:
        return float(np.ptp(rise.cells.positions)) / 2 or 1
    return float(np.log(stride_of(control for _, control in situation.scope.asked.seeds)))


def _guessed_controls(situation: Situation, builder: DesignBuilder, size: float) -> list[float]:
    """Guess a new size's rise from the two nearest that are found, or else take the user's grid."""
    found = [known for known, rise in situation.rises.items() if rise.is_inside]
    nearest = sorted(found, key=lambda known: abs(np.log(known / size)))[:2]
    if not (nearest and situation.measured):
        asked = situation.scope.asked
        return _ends_and_middle(asked.controls(size) or asked.controls(asked.sizes[-1]))
    axis = situation.measured.surface.axis
    centres = [situation.rises[known].centre.value for known in nearest]
    centre = np.polyval(np.polyfit(np.log(nearest), centres, len(nearest) - 1), np.log(size))
    width = np.median(situation.rises[nearest[0]].typical_curves.width)
    reach = max(width, _GUESS_ERROR * axis.is_logarithmic)
    targets = axis.control(centre + reach * np.array([-1, 0, 1]))
    tolerance = np.abs(np.diff(targets)).min() / 3
    return [builder.control_near(size, target, tolerance) for target in targets]


def _ends_and_middle(controls: list[float]) -> list[float]:
    return [controls[0], controls[len(controls) // 2], controls[-1]]
