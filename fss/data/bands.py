"""The median and the spread over seeds of a condition's logs, as figures draw them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from observables.column_names import BAND
from observables.experiment.axes import Axes
from observables.trajectory import Measurements, SeedState, Trajectories

USUAL = ("train_accuracy", "test_accuracy", "train_loss", "test_loss")
"""The observables of the usual picture of grokking."""
_SHARES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class Curve:
    """One condition's logs as a figure draws them."""

    coordinates: dict[str, Any]
    """The columns that name the condition in its table."""
    table: pd.DataFrame
    """A row for each `step`, with the `percentiles`. Old results have only the means."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Its settings that differ from the protocol's."""
    axes: Axes = Axes()
    """Which of the coordinates are the size and the control."""
    clock: str = "step"
    """What its steps are called."""


def points(logs: int, most: int) -> np.ndarray:
    """Choose at most `most` of this many logs, to serve a linear and a logarithmic axis alike."""
    if logs <= most:
        return np.arange(logs)
    spaced = [np.linspace(1, logs, most - most // 2), np.geomspace(1, logs, most // 2)]
    return np.unique(np.concatenate(spaced).round().astype(int)) - 1


def at_points(run: Trajectories, name: str, seeds: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return an observable as [seed, point]. A seed that stopped early keeps its last value."""
    stopped = run.state[seeds, None] == SeedState.STOPPED_EARLY
    logs = np.where(stopped, np.minimum(chosen, run.logs[seeds, None] - 1), chosen)
    return run.values[name][seeds[:, None], logs]


def percentiles(
    run: Trajectories, names: Iterable[str], seeds: np.ndarray, chosen: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the `band` of each of these observables at the `chosen` logs."""
    columns: dict[str, np.ndarray] = {}
    for name in names:
        columns |= band(name, at_points(run, name, seeds, chosen))
    return columns


def measured_band(name: str, rows: Measurements) -> dict[str, np.ndarray]:
    """Return the column `step` and the `band` of what was measured on kept weights.

    The steps are the snapshots and the last end. At an earlier end, only the few seeds that stopped
    there have a value. As in the logs, those keep it from then on.
    """
    rows = rows.take(~np.isin(rows.seed, rows.seed[rows.state == SeedState.FAILED_START]))
    if not len(rows.step):
        return {}
    steps = np.union1d(rows.step[rows.state == SeedState.UNFINISHED], rows.step.max())
    values = np.full((rows.seed.max() + 1, len(steps)), np.nan)
    for (seed, step), state, value in zip(rows.places, rows.state, rows.values, strict=True):
        values[seed, steps >= step if state == SeedState.STOPPED_EARLY else steps == step] = value
    return {"step": steps} | band(name, values)


def band(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns `NAME_low`, `NAME_median` and `NAME_high` of values [seed, point].

    The band holds the middle 80% of the seeds that have a finite value there.
    """
    is_finite = np.isfinite(values)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of empty logs.
        quantile = np.quantile if is_finite.all() else np.nanquantile
        levels = quantile(np.where(is_finite, values, np.nan), _SHARES, axis=0)
    return {name + suffix: level for suffix, level in zip(BAND, levels, strict=True)}
