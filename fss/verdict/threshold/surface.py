"""The surface: the rise along the control, fitted at each size, start and time.

Each cell's mean is taken in shared resamples of the seeds, and put on a scale from 0 to 1. An
accuracy's 0 is its plateau, which is what networks score that have only memorised. Then
`fss.stats.rises` fits the cells of each size, start and time.
"""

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
_PLATEAU_SPREAD = 0.02
"""The true plateaus of different sizes are assumed to differ by about this much."""
_HIGHEST_PLATEAU = 0.55
"""Guessing between two classes gives about a half. A higher accuracy is part of the rise."""
_SPLIT_SHIFT = 0.3
_SPLIT_STRETCH = 0.1
"""How far the luck of one split is assumed to move a midpoint, in widths, and a width, as a share.

Eight splits of the `small` model at p = 29 and f = 0.32 gave mean accuracies from 0.46 to 0.78.
"""


class Key(NamedTuple):
    """Which rise of a surface is meant. A random start is the disordered one."""

    size: float
    is_ordered: bool
    time: float


class Place(NamedTuple):
    """A rise that lies inside the grid."""

    centre: Resampled
    """The midpoint's position on the axis."""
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
        of_size = [key for key in self.rises if key.size == size]
        return sorted(key.time for key in of_size if key.is_ordered == is_ordered)

    def last(self, size: float) -> Rise:
        """Return the disordered start's rise at the size's last time."""
        return self.rises[Key(size, is_ordered=False, time=self.times(size)[-1])]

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

    def places(self, time: float, is_ordered: bool = False) -> dict[float, Place]:
        """Return the `place` of each size that has one."""
        places = {size: self.place(size, time, is_ordered) for size in self.sizes}
        return {size: place for size, place in places.items() if place}


def _between(first: Resampled, second: Resampled, share: float) -> Resampled:
    """Interpolate, and the error too, since two times of the same runs err alike."""
    mixed = (1 - share) * first + share * second
    error = (1 - share) * first.error + share * second.error
    stretch = error / max(mixed.error, 1e-300)
    return mixed.value + (mixed - mixed.value) * stretch


class _Means(NamedTuple):
    """The cells of one size, start and time, as measured."""

    controls: np.ndarray
    means: Resampled
    variances: np.ndarray
    counts: np.ndarray
    """The numbers of independent samples."""
    plateau_shape: np.ndarray
    """What the plateau is a multiple of in each cell: 1, or else `Histories.fractions`."""


def measure(
    histories: Histories, resamples: int, correlation_time: float = 1
) -> tuple[Surface, Surface | None]:
    """Fit the surface of the histories' values and, for an accuracy, that of its outcomes."""
    controls = histories.rows["control"]
    is_logarithmic = bool(controls.min() >= 0 and controls.max() > 0)
    seeds = np.unique(histories.rows["seed"])
    last_samples = Samples.from_columns(*histories.last_values().to_numpy(float).T)
    bootstrap = Bootstrap(Samples(last_samples.series, len(seeds)), resamples, correlation_time)

    def means_of(rows: pd.DataFrame, fractions: pd.Series | None = None) -> dict[Key, _Means]:
        rows = rows.assign(
            seed=np.searchsorted(seeds, rows["seed"]),
            plateau_shape=1.0 if fractions is None else fractions,
        )
        if is_logarithmic:  # A control of 0 lies at no finite place on that axis.
            rows = rows[rows["control"] > 0]
        return _means(rows, bootstrap)

    measured = means_of(histories.rows, histories.fractions)
    direction = 1 if histories.is_along_fraction else _direction(measured)
    axis = Axis(is_logarithmic, direction)
    random = np.random.default_rng(0)
    scales = _scales(histories, measured, axis, random)
    surface = _fit_surface(measured, scales, axis, random)
    of_outcomes = None
    if histories.outcomes is not None:
        of_outcomes = _fit_surface(means_of(histories.outcomes), None, axis, random)
    if histories.has_shared_split:
        surface = _with_luck_of_split(surface, random)
        if of_outcomes is not None:
            of_outcomes = _with_luck_of_split(of_outcomes, random)
    return surface, of_outcomes


def _means(rows: pd.DataFrame, bootstrap: Bootstrap) -> dict[Key, _Means]:
    measured = {}
    rows = rows.sort_values("control", kind="stable")
    for (size, is_ordered, time), table in rows.groupby(["size", "is_ordered", "time"]):
        controls, first_rows = np.unique(table["control"], return_index=True)
        values_by_cell = np.split(table["value"].to_numpy(float), first_rows[1:])
        seeds_by_cell = np.split(table["seed"].to_numpy(), first_rows[1:])
        cells = list(map(Cell, values_by_cell, seeds_by_cell))
        counts = np.array([len(cell.values) for cell in cells])
        measured[Key(float(size), bool(is_ordered), float(time))] = _Means(
            controls=controls,
            means=stack(_mean(cell, bootstrap) for cell in cells),
            variances=np.array([_variance(cell) for cell in cells]),
            counts=counts / bootstrap.correlation_time,
            plateau_shape=table["plateau_shape"].to_numpy(float)[first_rows],
        )
    return measured


def _variance(cell: Cell) -> float:
    return cell.values.var(ddof=1) if len(cell.values) > 1 else np.nan


def _mean(cell: Cell, bootstrap: Bootstrap) -> Resampled:
    """Return the cell's mean. A resample that draws none of its seeds gets the data's."""
    terms = np.array([np.ones_like(cell.values), cell.values])
    count, total = bootstrap.sums(cell, terms)
    return where(count > 0, total / count.at_least(1), cell.values.mean())


def _direction(measured: dict[Key, _Means]) -> int:
    """Return 1 if the means grow with the control on the whole, and otherwise −1."""
    trend = 0.0
    for cells in measured.values():
        if len(cells.controls) > 1:
            centred_ranks = np.linspace(-1, 1, len(cells.controls))
            trend += cells.means.value @ centred_ranks
    return -1 if trend < -1e-9 else 1


class _Scale(NamedTuple):
    """The values that count as 0 and as 1 at one size. The first multiplies `plateau_shape`."""

    bottom: Resampled | float = 0
    top: float = 1


def _scales(
    histories: Histories, measured: dict[Key, _Means], axis: Axis, random: np.random.Generator
) -> dict[float, _Scale] | None:
    """Return each size's scale, or None for outcomes, which need none."""
    if histories.kind == "outcomes":
        return None
    by_size: dict[float, dict[Key, _Means]] = {}
    for key, cells in measured.items():
        by_size.setdefault(key.size, {})[key] = cells
    if histories.kind == "values":
        return {size: _range_of(of_size) for size, of_size in by_size.items()}

    plateaus = {}
    for size, of_size in by_size.items():
        if (plateau := _plateau(of_size, axis, random)) is not None:
            plateaus[size] = plateau
    if not plateaus:
        return dict.fromkeys(by_size, _Scale())
    usual = stack(plateaus.values()).median()
    return {size: _Scale(bottom=_shrunk(plateaus.get(size, usual), usual)) for size in by_size}


def _shrunk(plateau: Resampled, usual: Resampled) -> Resampled:
    """Move a noisy plateau towards the usual one. A width is very sensitive to it."""
    weight = _PLATEAU_SPREAD**2 / (_PLATEAU_SPREAD**2 + plateau.error**2)
    return weight * plateau + (1 - weight) * usual


def _range_of(of_size: dict[Key, _Means]) -> _Scale:
    """Return the scale from a size's least mean to its greatest, at its last time."""
    last_time = max(key.time for key in of_size)
    last = [cells for key, cells in of_size.items() if key.time == last_time]
    means = np.concatenate([cells.means.value for cells in last])
    top = means.max() if np.ptp(means) else means.max() + 1
    return _Scale(means.min(), top)


def _plateau(
    of_size: dict[Key, _Means], axis: Axis, random: np.random.Generator
) -> Resampled | None:
    """Measure the accuracy of networks that have only memorised, or return None if no cell has any.

    It is the pooled mean of the cells below the rise, as a multiple of their `plateau_shape`.
    """
    by_time = [of_size[key] for key in sorted(of_size) if not key.is_ordered]
    if not by_time:
        return None
    last = by_time[-1]
    is_flat = (last.plateau_shape == 1).all()
    ceiling = _HIGHEST_PLATEAU if is_flat else 1
    controls = _controls_below_the_rise(last, ceiling, axis, random)
    if not len(controls):
        return None

    totals = []
    weight = 0.0
    for cells in by_time[-2:]:  # The plateau may drift in training, so earlier times are left out.
        counts = np.where(np.isin(cells.controls, controls), cells.counts, 0)
        totals.append(cells.means.dot(counts))
        weight += counts @ cells.plateau_shape
    return (stack(totals).sum() / weight).at_most(ceiling)


def _controls_below_the_rise(
    cells: _Means, ceiling: float, axis: Axis, random: np.random.Generator
) -> np.ndarray:
    """Find them by a first fit, in which the least mean stands for the plateau.

    That mean serves for nothing more, since its noise makes it too low.
    """
    least_mean = (cells.means.value / cells.plateau_shape).min()
    rough_scale = _Scale(bottom=min(ceiling, least_mean))
    rise = rises.fit(_scaled(cells, rough_scale, axis), axis, random)
    if not rise.is_inside:
        return np.array([])
    heights = rise.predict(axis.position(cells.controls))
    return cells.controls[heights < _ON_THE_PLATEAU]


def _scaled(cells: _Means, scale: _Scale, axis: Axis) -> Cells:
    """Put the means on a scale from 0 to 1, and in order along the axis."""
    bottom = scale.bottom * cells.plateau_shape
    height = scale.top - bottom
    means = (cells.means - bottom) / height
    dispersion = _dispersion(
        cells, means.value, height.value if isinstance(height, Resampled) else height
    )
    order = slice(None, None, axis.direction)
    positions = axis.position(cells.controls)
    return Cells(positions[order], means[order], cells.counts[order], dispersion)


def _dispersion(cells: _Means, scaled_means: np.ndarray, height: np.ndarray) -> float:
    """Return the samples' variance on that scale over the binomial one, pooled over the cells."""
    level = scaled_means.clip(0.02, 0.98)
    degrees_of_freedom = (cells.counts - 1).clip(min=0)
    observed = np.nansum(degrees_of_freedom * cells.variances / height**2)
    binomial = degrees_of_freedom @ (level * (1 - level))
    return float(observed / binomial) if binomial else 1.0


def _fit_surface(
    measured: dict[Key, _Means],
    scales: dict[float, _Scale] | None,
    axis: Axis,
    random: np.random.Generator,
) -> Surface:
    """Fit every rise. Without `scales`, the values are outcomes, whose variance is binomial."""
    fitted = {}
    for key, means in measured.items():
        if scales is None:
            cells = _scaled(means, _Scale(), axis)._replace(dispersion=1)
        else:
            cells = _scaled(means, scales[key.size], axis)
        fitted[key] = rises.fit(cells, axis, random)
    return Surface(axis, fitted)


def _with_luck_of_split(surface: Surface, random: np.random.Generator) -> Surface:
    """Add the error that resampling seeds cannot show, because they all have one split.

    A size's rises at every start and time come from that one split, so they share its noise.
    """
    shifts = {}
    stretches = {}
    widened = {}
    for key, rise in surface.rises.items():
        if key.size not in shifts:
            resamples = len(rise.centre.draws)
            shifts[key.size] = rises.unit_noise(resamples, random)
            stretches[key.size] = rises.unit_noise(resamples, random)
        width = np.exp(rise.weights @ np.log(rise.curves.width))
        widened[key] = dataclasses.replace(
            rise,
            centre=rise.centre + _SPLIT_SHIFT * width * shifts[key.size],
            log_width=rise.log_width + _SPLIT_STRETCH * stretches[key.size],
        )
    return Surface(surface.axis, widened)
