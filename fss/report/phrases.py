"""Estimates and lists of names, as they are written in a sentence or a table."""

import math
from collections.abc import Iterable

from fss.stats.resampled import Estimate


def show(estimate: Estimate | None, digits: int = 4) -> str:
    """The value and its interval, to the digits that the interval supports, and at most these."""
    if estimate is None:
        return "not determined"
    numbers = (estimate.value, estimate.low, estimate.high)
    magnitude = max(map(abs, numbers)) or 1
    places = digits - 1 - _exponent(magnitude)
    if estimate.high > estimate.low:
        places = min(places, 1 - _exponent(estimate.high - estimate.low))
    value, low, high = (
        f"{x:z.{max(places, 0)}f}" if -6 < places < 9 else f"{x:.{digits}g}" for x in numbers
    )
    return f"{float(value):g}" if low == high else f"{value} [{low}, {high}]"


def show_control(estimate: Estimate | None) -> str:
    """A critical point can be known to many digits."""
    return show(estimate, digits=8)


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))
