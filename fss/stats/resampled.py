"""A statistic together with its bootstrap resamples, and what follows from them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


class Resampled(NDArrayOperatorsMixin):
    """A number or an array, worked out from the data and again from each resample.

    It computes like the statistic itself: operators, ufuncs, indices and reductions act on the
    data and on every resample alike. So one calculation gives a result and its uncertainty.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        """Row 0 is the statistic in the data, and each later row is that in one resample."""

    @property
    def value(self) -> Any:
        """The statistic in the data: a plain number, truth value or text, or an array."""
        return self.rows.item(0) if self.rows.ndim == 1 else self.rows[0]

    @property
    def draws(self) -> np.ndarray:
        """The statistic in each resample, along the first axis."""
        return self.rows[1:]

    @property
    def interval(self) -> Estimate | None:
        """The 95% percentile interval, stretched to hold the value, or None if it is undefined."""
        value = float(self.value)
        defined = self.draws[np.isfinite(self.draws)]
        if not math.isfinite(value) or len(defined) < 2:
            return None
        low, high = np.quantile(defined, [0.025, 0.975])
        return Estimate(value, min(float(low), value), max(float(high), value))

    @property
    def normal_interval(self) -> Estimate | None:
        """The value with 1.96 standard errors on each side, or None if that is undefined."""
        value = float(self.value)
        margin = 1.96 * float(self.error)
        return Estimate(value, value - margin, value + margin) if math.isfinite(margin) else None

    @property
    def share(self) -> float:
        """The share of resamples in which this truth value is true."""
        return float(self.draws.mean())

    @property
    def recurrence(self) -> float:
        """The share of resamples that give the same result as the data."""
        return (self == self.value).share

    @property
    def error(self) -> np.ndarray:
        """The standard error, which is the standard deviation over the resamples."""
        return self.draws.std(axis=0, ddof=1)

    @property
    def z_score(self) -> "Resampled":
        """The statistic over its standard error. The error has a floor, for rounding's sake."""
        floor = max(1e-9 * float(np.abs(self.value).max()), 1e-300)
        return self / np.maximum(self.error, floor)

    def filled(self) -> "Resampled":
        """Put the data's value in place of every resample in which this is not finite."""
        return where(self.map(np.isfinite), self, self.value)

    def at_least(self, floor: Any) -> "Resampled":
        return Resampled(np.maximum(*_aligned((self, floor))))

    def at_most(self, ceiling: Any) -> "Resampled":
        return Resampled(np.minimum(*_aligned((self, ceiling))))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Resampled":
        """Apply a function that works elementwise, or along the last axis."""
        return Resampled(function(self.rows))

    def at(self, places: "Resampled") -> "Resampled":
        """Index this vector by `places`, which may differ between resamples."""
        items = np.take_along_axis(self.rows, places.rows.reshape(len(self.rows), -1), axis=1)
        return Resampled(items.reshape(places.rows.shape))

    def look_up(self, table: np.ndarray) -> "Resampled":
        """Use this statistic as an index into a fixed `table`."""
        return Resampled(table[self.rows])

    def diff(self) -> "Resampled":
        return self.map(np.diff)

    def max(self) -> "Resampled":
        return Resampled(self.rows.max(axis=-1))

    def min(self) -> "Resampled":
        return Resampled(self.rows.min(axis=-1))

    def argmax(self) -> "Resampled":
        return Resampled(self.rows.argmax(axis=-1))

    def sum(self) -> "Resampled":
        return Resampled(self.rows.sum(axis=-1))

    def dot(self, weights: np.ndarray) -> "Resampled":
        return Resampled(self.rows @ weights)

    def mean(self) -> "Resampled":
        return Resampled(self.rows.mean(axis=-1))

    def median(self) -> "Resampled":
        return Resampled(np.median(self.rows, axis=-1))

    def any(self) -> "Resampled":
        return Resampled(np.logical_or.reduce(self.rows, axis=-1))

    def all(self) -> "Resampled":
        return Resampled(np.logical_and.reduce(self.rows, axis=-1))

    def __getitem__(self, index: Any) -> "Resampled":
        return Resampled(self.rows[:, index])

    def __iter__(self) -> Iterator["Resampled"]:
        return (self[index] for index in range(len(self.value)))

    def __bool__(self) -> bool:
        raise TypeError("a resampled statistic is no single truth value; ask for its .value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        return Resampled(ufunc(*_aligned(inputs)))


def stack(parts: Iterable[Resampled]) -> Resampled:
    """Stack statistics along a new last axis."""
    return Resampled(np.stack([part.rows for part in parts], axis=-1))


def join(vectors: Iterable[Resampled]) -> Resampled:
    """Concatenate vectors end to end."""
    return Resampled(np.hstack([vector.rows for vector in vectors]))


def where(condition: Any, if_true: Any, if_false: Any) -> Resampled:
    """Apply `np.where` in the data and in each resample. At least one argument is `Resampled`."""
    return Resampled(np.where(*_aligned((condition, if_true, if_false))))


def _aligned(operands: tuple[Any, ...]) -> list[Any]:
    """Convert the operands to arrays that broadcast resample by resample.

    A statistic with fewer axes than the others gets new ones, just after that of its resamples.
    """
    most_axes = max(map(_count_axes, operands))
    arrays = []
    for operand in operands:
        if isinstance(operand, Resampled):
            lacking = most_axes - _count_axes(operand)
            arrays.append(np.expand_dims(operand.rows, tuple(range(1, 1 + lacking))))
        else:
            arrays.append(operand)
    return arrays


def _count_axes(operand: Any) -> int:
    return operand.rows.ndim - 1 if isinstance(operand, Resampled) else np.ndim(operand)
