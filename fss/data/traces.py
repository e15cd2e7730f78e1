"""One observable's logs of many runs, which may each have their own times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from observables import grokking


@dataclass(frozen=True)
class Traces:
    """The logs of runs 0 to `runs` − 1, in the order of run and time. A run may have none.

    Each method returns an array with an entry for each run, which is NaN if the run has no such
    value.
    """

    runs: int
    run: np.ndarray
    time: np.ndarray
    value: np.ndarray

    def of_runs(self, first: int, last: int) -> "Traces":
        """Return the logs of these consecutive runs, which are numbered from 0 again."""
        rows = slice(self._starts[first], self._starts[last + 1])
        return Traces(last + 1 - first, self.run[rows] - first, self.time[rows], self.value[rows])

    def scaled(self, full_scale: float) -> "Traces":
        return Traces(self.runs, self.run, self.time, self.value / full_scale)

    @cached_property
    def ends(self) -> np.ndarray:
        """The time of each run's last log."""
        return self._take(self.time, self._starts[1:] - 1)

    @cached_property
    def last_values(self) -> np.ndarray:
        return self._take(self.value, self._starts[1:] - 1)

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the latest value by each of these times as [run, time], even after a run's end."""
        counts = [np.searchsorted(logged, times, "right") for logged in self._split(self.time)]
        rows = self._starts[:-1] + np.transpose(counts) - 1
        return np.transpose([self._take(self.value, at_time) for at_time in rows])

    def first_pass(self, mark: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the time of each run's first log above the mark, and that of the log before."""
        above = np.flatnonzero(self.value > mark)
        first = np.append(above, len(self.run))[np.searchsorted(above, self._starts[:-1])]
        return self._take(self.time, first), self._take(self.time, first - 1)

    def collapses(self, mark: float) -> np.ndarray:
        """Count how often each run's accuracy collapses after it has passed the mark."""
        return np.array(
            [grokking.count_collapses(values, mark) for values in self._split(self.value)]
        )

    def _split(self, column: np.ndarray) -> list[np.ndarray]:
        return np.split(column, self._starts[1:-1])

    @cached_property
    def _starts(self) -> np.ndarray:
        """The row at which each run begins, and then the number of rows."""
        return np.searchsorted(self.run, np.arange(self.runs + 1))

    def _take(self, column: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return a row's entry for each run, or NaN where that row is not the run's own."""
        is_own = (self._starts[:-1] <= rows) & (rows < self._starts[1:])
        entries = np.full(self.runs, np.nan)
        entries[is_own] = column[rows[is_own]]
        return entries
