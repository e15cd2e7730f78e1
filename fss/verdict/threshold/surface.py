"""The surface: the rise along the control, fitted at each size, start and time."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.data.histories import Histories
from fss.stats import rises
from fss.stats.bootstrap import Bootstrap
from fss.stats.resampled import Resampled, stack, where
from fss.stats.rises import Axis, Cells, Rise
from fss.stats.samples import Cell, Samples

_ON_THE_PLATEAU = 0.01
"""A cell measures the plateau if the fitted rise is below this there."""
_HIGHEST_PLATEAU = 0.55
"""Guessing between two classes gives about a half. A higher accuracy is part of the rise."""
_SPLIT_SHIFT = 0.3
_SPLIT_STRETCH = 0.1
"""How far the luck of one split is assumed to move a midpoint, in widths, and a width, as a share.

Eight splits of the `small` model at p = 29 and f = 0.32 gave mean accuracies from 0.46 to 0.78.
"""


class Key(NamedTuple):
    size: float
    is_ordered: bool
    time: float


class Place(NamedTuple):
    """A rise that lies inside the grid."""

    centre: Resampled
    log_width: Resampled | None
    """It is None where the controls step over the rise."""


@dataclass(frozen=True)
class Surface:
    """The fitted rises of one grid, in shared resamples of its seeds."""

    axis: Axis
    rises: dict[Key, Rise]

    @property
    def sizes(self) -> list[float]:
        return sorted({key.size for key in self.rises if not key.is_ordered})

    def times(self, size: float, is_ordered: bool = False) -> list[float]:
        return sorted(key.time for key in self.rises if key[:2] == (size, is_ordered))

    def last(self, size: float) -> Rise:
        return self.rises[Key(size, False, self.times(size)[-1])]

    @property
    def common_time(self) -> float:
        """The latest time that all sizes reached."""
        return min((self.times(size)[-1] for size in self.sizes), default=1)

    def place(self, size: float, time: float, is_ordered: bool = False) -> Place | None:
        """Return the rise at this time, interpolated in ln(time), or None if it is not known."""
        times = self.times(size, is_ordered)
        if not (times and times[0] <= time <= times[-1]):
            return None
        before = max(known for known in times if known <= time)
        after = min(known for known in times if known >= time)
        first = self.rises[Key(size, is_ordered, before)]
        second = self.rises[Key(size, is_ordered, after)]
        if not (first.is_inside and second.is_inside):
            return None
        share = np.log(time / before) / np.log(after / before) if after > before else 0
        is_resolved = first.is_resolved and second.is_resolved
        log_width = _between(first.log_width, second.log_width, share) if is_resolved else None
        return Place(_between(first.centre, second.centre, share), log_width)


def _between(first: Resampled, second: Resampled, share: float) -> Resampled:
    """Interpolate, and the error too, since two times of the same runs err alike."""
    mixed = (1 - share) * first + share * second
    error = (1 - share) * first.error + share * second.error
    return mixed.value + (mixed - mixed.value) * (error / max(mixed.error, 1e-300))


class _Means(NamedTuple):
    """The cells of one size, start and time, as measured."""

    controls: np.ndarray
    means: Resampled
    variances: np.ndarray
    counts: np.ndarray
    plateau_shape: np.ndarray
    """What the plateau is a multiple of, in each cell."""


def measure(
    histories: Histories, resamples: int, correlation_time: float = 1
) -> tuple[Surface, Surface | None]:
    """Fit the surface of the histories' values and, for an accuracy, that of its outcomes."""
    rows = histories.rows.assign(shape=1.0 if histories.fractions is None else histories.fractions)
    is_logarithmic = bool(rows["control"].min() >= 0 and rows["control"].max() > 0)
    seeds = np.unique(rows["seed"])
    last = histories.last_values()
    samples = Samples.from_columns(*last.to_numpy(float).T)
    bootstrap = Bootstrap(Samples(samples.series, len(seeds)), resamples, correlation_time)

    def means_of(table: pd.DataFrame) -> dict[Key, _Means]:
        if is_logarithmic:  # A control of 0 lies at no finite place on that axis.
            table = table[table["control"] > 0]
        return _means(table.assign(seed=np.searchsorted(seeds, table["seed"])), bootstrap)

    measured = means_of(rows)
    axis = Axis(is_logarithmic, 1 if histories.is_along_fraction else _direction(measured))
    random = np.random.default_rng(0)
    scales = _scales(histories, measured, axis, random)
    surfaces = [_fitted(measured, scales, axis, random)]
    if histories.outcomes is not None:
        surfaces.append(_fitted(means_of(histories.outcomes.assign(shape=1.0)), {}, axis, random))
    if histories.has_shared_split:
        surfaces = [_with_luck_of_split(surface, random) for surface in surfaces]
    return surfaces[0], surfaces[1] if len(surfaces) > 1 else None


def _means(rows: pd.DataFrame, bootstrap: Bootstrap) -> dict[Key, _Means]:
    measured = {}
    for key, table in rows.sort_values("control", kind="stable").groupby(list(Key._fields)):
        controls, starts = np.unique(table["control"], return_index=True)
        values = np.split(table["value"].to_numpy(float), starts[1:])
        seeds = np.split(table["seed"].to_numpy(), starts[1:])
        counts = np.array([len(cell) for cell in values])
        measured[Key(float(key[0]), bool(key[1]), float(key[2]))] = _Means(
            controls,
            stack(_mean(cell, bootstrap) for cell in map(Cell, values, seeds)),
            np.array([cell.var(ddof=1) if len(cell) > 1 else np.nan for cell in values]),
            counts / bootstrap.correlation_time,
            table["shape"].to_numpy(float)[starts],
        )
    return measured


def _mean(cell: Cell, bootstrap: Bootstrap) -> Resampled:
    count, total = bootstrap.sums(cell, np.array([np.ones_like(cell.values), cell.values]))
    return where(count > 0, total / count.at_least(1), cell.values.mean())


def _direction(measured: dict[Key, _Means]) -> int:
    """Return 1 if the means grow with the control on the whole, and otherwise −1."""
    trend = 0.0
    for cells in measured.values():
        ranks = np.linspace(-1, 1, len(cells.controls)) if len(cells.controls) > 1 else [0]
        trend += cells.means.value @ ranks
    return -1 if trend < -1e-9 else 1


class _Scale(NamedTuple):
    """The values that count as 0 and as 1 at one size. The first multiplies `plateau_shape`."""

    bottom: Resampled | float = 0
    top: float = 1


def _scales(
    histories: Histories, measured: dict[Key, _Means], axis: Axis, random: np.random.Generator
) -> dict[float, _Scale]:
    if histories.kind == "outcomes":
        return {}
    by_size: dict[float, dict[Key, _Means]] = {}
    for key, cells in measured.items():
        by_size.setdefault(key.size, {})[key] = cells
    if histories.kind == "values":
        return {size: _range_of(of_size) for size, of_size in by_size.items()}
    plateaus = {size: _plateau(of_size, axis, random) for size, of_size in by_size.items()}
    known = [plateau.value for plateau in plateaus.values() if plateau is not None]
    usual = float(np.median(known)) if known else 0
    return {size: _Scale(usual if x is None else x) for size, x in plateaus.items()}


def _range_of(of_size: dict[Key, _Means]) -> _Scale:
    last = max(key.time for key in of_size)
    means = np.concatenate([x.means.value for key, x in of_size.items() if key.time == last])
    return _Scale(means.min(), means.max() if np.ptp(means) else means.max() + 1)


def _plateau(
    of_size: dict[Key, _Means], axis: Axis, random: np.random.Generator
) -> Resampled | None:
    """Measure the accuracy of networks that have only memorised, or return None if no cell has any.

    The least mean would be too low by its noise. So it only serves for a first fit, which says
    which cells lie below the rise.
    """
    disordered = [cells for key, cells in sorted(of_size.items()) if not key.is_ordered]
    if not disordered:
        return None
    last = disordered[-1]
    highest = _HIGHEST_PLATEAU if (last.plateau_shape == 1).all() else 1
    rough = min(highest, (last.means.value / last.plateau_shape).min())
    first_fit = rises.fit(_scaled(last, _Scale(rough), axis), axis, random)
    is_below = first_fit.predict(axis.position(last.controls)) < _ON_THE_PLATEAU
    if not (first_fit.is_inside and is_below.any()):
        return None
    # The plateau may drift in training, so only the last two times are pooled.
    total: Resampled | float = 0
    weight = 0.0
    for cells in disordered[-2:]:
        counts = cells.counts * np.isin(cells.controls, last.controls[is_below])
        total = total + cells.means.dot(counts)
        weight += counts @ cells.plateau_shape
    assert isinstance(total, Resampled)
    return (total / weight).at_most(highest)


def _scaled(cells: _Means, scale: _Scale, axis: Axis) -> Cells:
    bottom = scale.bottom * cells.plateau_shape
    means = (cells.means - bottom) / (scale.top - bottom)
    height = scale.top - (bottom.value if isinstance(bottom, Resampled) else bottom)
    level = means.value.clip(0.02, 0.98)
    degrees_of_freedom = (cells.counts - 1).clip(min=0)
    scatter = np.nansum(degrees_of_freedom * cells.variances / height**2)
    binomial = degrees_of_freedom @ (level * (1 - level))
    dispersion = scatter / binomial if binomial else 1
    order = slice(None, None, axis.direction)
    positions = axis.position(cells.controls)
    return Cells(positions[order], means[order], cells.counts[order], float(dispersion))


def _fitted(
    measured: dict[Key, _Means],
    scales: dict[float, _Scale],
    axis: Axis,
    random: np.random.Generator,
) -> Surface:
    """Fit every rise. Without `scales`, the values are outcomes."""
    fitted = {}
    for key, means in measured.items():
        cells = _scaled(means, scales.get(key.size, _Scale()), axis)
        fitted[key] = rises.fit(cells if scales else cells._replace(dispersion=1), axis, random)
    return Surface(axis, fitted)


def _with_luck_of_split(surface: Surface, random: np.random.Generator) -> Surface:
    """Add the error that resampling seeds cannot show, because they all have one split."""
    luck = {}
    widened = {}
    for key, rise in surface.rises.items():
        if key.size not in luck:
            luck[key.size] = [rises.unit_noise(len(rise.centre.draws), random) for _ in range(2)]
        shift, stretch = luck[key.size]
        width = np.exp(rise.weights @ np.log(rise.curves.width))
        widened[key] = dataclasses.replace(
            rise,
            centre=rise.centre + _SPLIT_SHIFT * width * shift,
            log_width=rise.log_width + _SPLIT_STRETCH * stretch,
        )
    return Surface(surface.axis, widened)
