"""Estimates and lists of names, as they are written in a sentence or a table."""

import math
from collections.abc import Iterable

from fss.stats.resampled import Estimate
from observables.support.amounts import counted

UNKNOWN = "not determined"


def show(estimate: Estimate | None, digits: int = 4) -> str:
    """Write an estimate as "value [low, high]", or None as "not determined".

    It gets as many significant digits as its interval supports, up to `digits`.
    """
    if estimate is None:
        return UNKNOWN
    magnitude = max(abs(estimate.value), abs(estimate.low), abs(estimate.high)) or 1
    places = digits - 1 - _exponent(magnitude)
    if estimate.high > estimate.low:
        places = min(places, 1 - _exponent(estimate.high - estimate.low))
    style = f"z.{max(places, 0)}f" if -6 < places < 9 else f".{digits}g"
    value = format(estimate.value, style)
    low = format(estimate.low, style)
    high = format(estimate.high, style)
    return f"{float(value):g}" if low == high else f"{value} [{low}, {high}]"


def show_control(estimate: Estimate | None) -> str:
    """Write an estimate of a control with up to 8 digits, which a critical point can need."""
    return show(estimate, digits=8)


def show_share(estimate: Estimate | None) -> str:
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:z.1%} [{estimate.low:z.1%}, {estimate.high:z.1%}]"


def show_binder(limit: Estimate | None) -> str:
    """Write an extrapolated Binder cumulant, and flag one above 2/3, which no distribution has."""
    return show(limit) + (" (impossible: above 2/3)" if limit and limit.value > 2 / 3 else "")


def listed(names: Iterable[str]) -> str:
    """Join one or more names, as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def listed_numbers(numbers: Iterable[float]) -> str:
    return listed(f"{number:g}" for number in numbers)


def with_verb(count: int, noun: str, singular: str, plural: str) -> str:
    """Write a count with its noun and the form of a verb that agrees, as in "1 seed was"."""
    return f"{counted(count, noun)} {singular if count == 1 else plural}"


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))
