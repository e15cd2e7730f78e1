"""The sizes and controls at which a grid of trained networks can have a condition."""

import math
from collections.abc import Sequence

import numpy as np

from fss.advice.scope import Cell, stride_of
from observables.experiment.axes import Axes, is_whole, needs_own_code
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import is_prime
from observables.support.errors import UserError

_FRACTIONS = (0.01, 0.95)
_SIZE_RATIO = 1.3
_STRIDES = np.linspace(3, 0, 12, endpoint=False)
"""How many strides past the user's controls a limit is sought, with the furthest first."""
_WIDEST_GAP = 64
"""A valid whole number lies within this distance of any other, if there is one at all."""


class Reach:
    """Knows which cells one grid can have, and the entry that each of them is modelled on.

    Whole numbers stay whole and valid, and p stays prime if all the user's are. An axis along which
    only the user's code can say what a condition is keeps to the values that the sweep lists.
    """

    def __init__(self, axes: Axes, asked: Sequence[Entry], trained: Sequence[Entry]) -> None:
        """`asked` and `trained` are entries of the grid's random start."""
        self._axes = axes
        self._known = {axes.cell_of(entry.condition): entry for entry in (*trained, *asked)}
        self._of_size = {axes.size_of(entry.condition): entry for entry in (*trained, *asked)}
        self._asked = [axes.cell_of(entry.condition) for entry in asked]
        self.largest = max(reversed(asked), key=lambda entry: axes.size_of(entry.condition))
        """An entry of the largest size that is asked for. New sizes take its settings."""
        like = self.largest.condition
        has_several_widths = len({entry.condition.model.width for entry in asked}) > 1
        self._are_sizes_listed = needs_own_code(like, axes.size) or (
            has_several_widths and "model.width" not in axes
        )
        self._are_controls_listed = needs_own_code(like, axes.control)
        self._only_primes = all(is_prime(entry.condition.p) for entry in self._known.values())
        self._limits: dict[float, tuple[float, float]] = {}

    def at(self, cell: Cell) -> tuple[Entry, Condition]:
        """Return the entry on which a cell is modelled, and its condition moved to that cell.

        Raises `UserError` if there can be no condition there.
        """
        size, control = cell
        like = self._of_size.get(size, self.largest)
        if self._are_controls_listed:
            listed = self._listed_at(size)
            if control not in listed:
                raise UserError(f"{self._axes.control} = {control:g} needs your own code to run")
            like = listed[control]
        return like, self._axes.moved(like.condition, size, control)

    def nearest(self, size: float, control: float) -> float:
        """Return the control nearest to this one that the size can have."""

        def distance(other: float) -> float:
            return abs(other - control)

        if self._are_controls_listed:
            return min(self._listed_at(size), key=distance)
        if not is_whole(self.largest.condition, self._axes.control):
            return control
        around = range(round(control) - _WIDEST_GAP, round(control) + _WIDEST_GAP + 1)
        for whole in sorted(map(float, around), key=distance):
            if self._is_valid(size, whole):
                return whole
        return min(self._asked_at(size), key=distance)

    def limits(self, size: float) -> tuple[float, float]:
        """Return the least and the greatest control. They enclose those that are asked for."""
        if size not in self._limits:
            asked = [control for asked_size, control in self._asked if asked_size == size]
            controls = [*asked, *self._widest(size)]
            self._limits[size] = min(controls), max(controls)
        return self._limits[size]

    def size_after(self, size: float) -> float | None:
        """Return the first valid size at least 1.3 times this one, or None if there is none.

        It is None too where the user has chosen a width for each size. A whole-numbered setting
        stays a multiple of what the user's values share, as a width may need for the fast kernels.
        """
        if self._are_sizes_listed:
            return None
        least = _SIZE_RATIO * size
        candidates = [_rounded(least)]
        if is_whole(self.largest.condition, self._axes.size):
            sizes = {int(asked_size) for asked_size, _ in self._asked}
            unit = math.gcd(*sizes) if self._axes.size != "p" and len(sizes) > 1 else 1
            first = unit * math.ceil(least / unit)
            candidates = [float(first + unit * count) for count in range(_WIDEST_GAP)]
        control = self.middle_control
        valid = (larger for larger in candidates if self._is_valid(larger, control))
        return next(valid, None)

    @property
    def middle_control(self) -> float:
        """The middle one of the controls that are asked for at the largest size."""
        controls = self._asked_at(self._axes.size_of(self.largest.condition))
        return controls[len(controls) // 2]

    def _widest(self, size: float) -> list[float]:
        """Return the furthest controls that are worth trying at this size.

        A fraction must leave a few examples on each side of the split. Any other control goes up to
        three strides past the user's, as far as it is valid.
        """
        if self._are_controls_listed:
            return list(self._listed_at(size))
        if self._axes.control == "fraction":
            examples = self._of_size.get(size, self.largest).condition.examples
            if self._axes.size == "p" and size not in self._of_size:
                examples = int(size * size)
            edge = math.ceil(1_000 * 4 / examples) / 1_000
            return [max(_FRACTIONS[0], edge), min(_FRACTIONS[1], round(1 - edge, 3))]
        asked = sorted({control for _, control in self._asked})
        stride = stride_of(asked)
        ends = []
        for end, sign in ((asked[0], -1), (asked[-1], 1)):
            targets = (_rounded(end * stride ** (sign * count)) for count in _STRIDES)
            controls = (self.nearest(size, target) for target in targets)
            valid = (control for control in controls if self._is_valid(size, control))
            ends.append(next(valid, end))
        return ends

    def _asked_at(self, size: float) -> list[float]:
        """Return the controls that are asked for at this size, or else at any."""
        at_size = {control for asked_size, control in self._asked if asked_size == size}
        return sorted(at_size or {control for _, control in self._asked})

    def _listed_at(self, size: float) -> dict[float, Entry]:
        """Return by their controls the entries whose measured sizes hold at this size too."""
        at_size = {}
        at_any_size = {}
        for (known_size, control), entry in self._known.items():
            at_any_size[control] = entry
            if known_size == size:
                at_size[control] = entry
        return at_size if self._are_sizes_listed else at_any_size | at_size

    def _is_valid(self, size: float, control: float) -> bool:
        try:
            _, condition = self.at((size, control))
        except UserError:
            return False
        return is_prime(condition.p) or not self._only_primes


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
