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
        """The data's statistic, then each resample's. For routines that treat them all alike."""

    @property
    def value(self) -> Any:
        """In the data: a plain number, truth value or text, or an array."""
        return self.rows.item(0) if self.rows.ndim == 1 else self.rows[0]

    @property
    def draws(self) -> np.ndarray:
        """In each resample."""
        return self.rows[1:]

    @property
    def interval(self) -> Estimate | None:
        """The percentile interval, stretched to hold the value. None if it is undefined."""
        value, defined = float(self.value), self.draws[np.isfinite(self.draws)]
        if not math.isfinite(value) or len(defined) < 2:
            return None
        low, high = np.quantile(defined, [0.025, 0.975])
        return Estimate(value, min(float(low), value), max(float(high), value))

    @property
    def share(self) -> float:
        """Of the resamples in which this is true."""
        return float(self.draws.mean())

    @property
    def recurrence(self) -> float:
        """The share of resamples that give the same as the data."""
        return (self == self.value).share

    @property
    def error(self) -> np.ndarray:
        """The standard error."""
        return self.draws.std(axis=0, ddof=1)

    @property
    def z_score(self) -> "Resampled":
        """In units of the standard error. A difference of mere rounding scores 0."""
        floor = max(1e-9 * float(np.abs(self.value).max()), 1e-300)
        return self / np.maximum(self.error, floor)

    def filled(self) -> "Resampled":
        """With the value in place of any resample in which this is undefined."""
        return where(self.map(np.isfinite), self, self.value)

    def at_least(self, floor: Any) -> "Resampled":
        return Resampled(np.maximum(*_aligned((self, floor))))

    def at_most(self, ceiling: Any) -> "Resampled":
        return Resampled(np.minimum(*_aligned((self, ceiling))))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Resampled":
        """Apply a function that works elementwise, or along the last axis."""
        return Resampled(function(self.rows))

    def at(self, places: "Resampled") -> "Resampled":
        """The items of a vector, at places that may differ between resamples."""
        chosen = np.take_along_axis(self.rows, places.rows.reshape(len(self.rows), -1), axis=1)
        return Resampled(chosen.reshape(places.rows.shape))

    def look_up(self, table: np.ndarray) -> "Resampled":
        """The items of a fixed `table`, at these places."""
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
    """Along a new last axis."""
    return Resampled(np.stack([part.rows for part in parts], axis=-1))


def join(vectors: Iterable[Resampled]) -> Resampled:
    return Resampled(np.hstack([vector.rows for vector in vectors]))


def where(condition: Any, if_true: Any, if_false: Any) -> Resampled:
    return Resampled(np.where(*_aligned((condition, if_true, if_false))))


def _aligned(operands: tuple[Any, ...]) -> list[Any]:
    """As arrays that broadcast resample by resample."""
    axes = max(x.rows.ndim - 1 if isinstance(x, Resampled) else np.ndim(x) for x in operands)
    return [
        np.expand_dims(x.rows, tuple(range(1, axes + 2 - x.rows.ndim)))
        if isinstance(x, Resampled)
        else x
        for x in operands
    ]
