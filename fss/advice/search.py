"""Finding each size's rise with a few seeds, before many are spent on its width."""

from collections.abc import Iterable

import numpy as np

from fss.advice.scope import Design, Scope, stride_of
from fss.advice.situation import FEW, DesignBuilder, Proposal, Situation
from fss.stats.rises import Rise

_ENOUGH_TO_FIND = 16
"""If this many seeds in each cell near a rise do not show it, more will not."""
_ACROSS = np.array([0.18, 0.5, 0.82])
"""The heights at which a rise is looked for. The outer two tell most about a logistic's width."""
_WIDTHS_TO_PLATEAU = 3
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
        elif size in situation.rises:
            _search_further(situation, builder, size)
    return builder.proposal()


def controls_at(
    builder: DesignBuilder, size: float, rise: Rise, heights: np.ndarray
) -> list[float]:
    """Return the distinct controls that can be sampled near these heights of a rise."""
    targets = rise.axis.control(rise.positions_at(heights))
    tolerances = np.abs(np.gradient(targets)) / 3
    controls = []
    for target, tolerance in zip(targets, tolerances, strict=True):
        control = builder.control_near(size, target, tolerance)
        is_on_axis = control > 0 or not rise.axis.is_logarithmic
        if is_on_axis and control not in controls:
            controls.append(control)
    return controls


def _search_further(situation: Situation, builder: DesignBuilder, size: float) -> None:
    """Add seeds for the first thing that a size lacks: its rise, its width or its plateau."""
    rise = situation.rises[size]
    means = rise.cells.means.value
    passes_half = means.min() < 0.5 < means.max()
    histories = situation.grid.histories
    if not passes_half:
        _look_beyond_the_grid(situation, builder, size)
    elif not rise.is_resolved:
        _look_across_the_rise(builder, size, rise)
    elif histories and histories.kind == "accuracy":
        _look_for_the_plateau(situation, builder, size)


def _look_beyond_the_grid(situation: Situation, builder: DesignBuilder, size: float) -> None:
    """Add two cells, half a stride and a whole one past those that show no rise.

    A leap to the limit would leave a handful of examples on one side of the split, or let training
    diverge.
    """
    rise = situation.rises[size]
    axis = rise.axis
    offsets = _stride(situation, rise) * np.array([0.5, 1])
    asked = [control for _, control in situation.scope.asked.seeds if control > 0]
    least = _LEAST_SHARE * min(asked, default=0) if axis.is_logarithmic else -np.inf
    controls = []
    for side in _sides_to_search(situation, rise):
        edge = rise.cells.positions[-1 if side > 0 else 0]
        for target in axis.control(edge + side * offsets):
            if target > least:
                tolerance = abs(target - axis.control(edge)) / 8
                controls.append(builder.control_near(size, target, tolerance))
    for control in controls:
        builder.raise_to(size, control, FEW)


def _sides_to_search(situation: Situation, rise: Rise) -> list[int]:
    """Return 1 for further along the axis and −1 for back, or both if its direction is a guess."""
    histories = situation.grid.histories
    has_shown_direction = any(other.is_inside for other in situation.rises.values())
    if not (has_shown_direction or (histories and histories.is_along_fraction)):
        return [1, -1]
    return [1] if rise.cells.means.value.max() <= 0.5 else [-1]


def _look_across_the_rise(builder: DesignBuilder, size: float, rise: Rise) -> None:
    for control in controls_at(builder, size, rise, _ACROSS):
        seeds = min(_ENOUGH_TO_FIND, builder.seeds_at(size, control) + FEW)
        builder.raise_to(size, control, seeds)


def _look_for_the_plateau(situation: Situation, builder: DesignBuilder, size: float) -> None:
    """Add a cell well below the rise, unless there is one. An accuracy's scale starts there."""
    rise = situation.rises[size]
    distance = _WIDTHS_TO_PLATEAU * np.median(rise.typical_curves.width)
    lowest = rise.cells.positions[0]
    if lowest <= rise.centre.value - 0.8 * distance:
        return
    position = max(rise.centre.value - distance, lowest - _stride(situation, rise))
    target, near_enough = rise.axis.control(np.array([position, position + 0.1 * distance]))
    control = builder.control_near(size, target, tolerance=abs(near_enough - target))
    builder.raise_to(size, control, 3 * FEW)  # With fewer, its noise would show in the width.


def _stride(situation: Situation, rise: Rise) -> float:
    """Return how far along the axis the search goes past the grid in one round."""
    if not rise.axis.is_logarithmic:
        return float(np.ptp(rise.cells.positions)) / 2 or 1
    asked = [control for _, control in situation.scope.asked.seeds]
    return float(np.log(stride_of(asked)))


def _guessed_controls(situation: Situation, builder: DesignBuilder, size: float) -> list[float]:
    """Guess a new size's rise from the two nearest that are found, or else take the user's grid."""
    found = [known for known, rise in situation.rises.items() if rise.is_inside]
    nearest = sorted(found, key=lambda known: abs(np.log(known / size)))[:2]
    if not nearest:
        asked = situation.scope.asked
        return _ends_and_middle(asked.controls(size) or asked.controls(asked.sizes[-1]))
    centres = [situation.rises[known].centre.value for known in nearest]
    trend = np.polyfit(np.log(nearest), centres, deg=len(nearest) - 1)
    centre = np.polyval(trend, np.log(size))
    like = situation.rises[nearest[0]]
    spacing = np.median(like.typical_curves.width)
    if like.axis.is_logarithmic:
        spacing = max(spacing, _GUESS_ERROR)
    targets = like.axis.control(centre + spacing * np.array([-1, 0, 1]))
    tolerance = np.abs(np.diff(targets)).min() / 3
    return [builder.control_near(size, target, tolerance) for target in targets]


def _ends_and_middle(controls: list[float]) -> list[float]:
    return [controls[0], controls[len(controls) // 2], controls[-1]]
