"""Synthetic networks, on the cells and with the seeds of the study in `results/transformer`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import special

from fss.advice.scope import Design, SampleScope
from fss.calibrate.systems.system import ThresholdSystem
from fss.data import grid_sources
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY, DOUBLINGS

_FRACTIONS = {
    13: (0.277, 0.354, 0.431, 0.469, 0.554, 0.646, 0.715),
    17: (0.212, 0.271, 0.329, 0.376, 0.435, 0.494, 0.553),
    23: (0.157, 0.2, 0.248, 0.298, 0.335, 0.372, 0.417),
    29: (0.124, 0.159, 0.2, 0.248, 0.276, 0.303, 0.341),
    37: (0.097, 0.127, 0.162, 0.205, 0.226, 0.246, 0.278),
}
_SEEDS = {
    13: (6, 6, 6, 240, 12, 240, 4),
    17: (6, 6, 6, 120, 10, 120, 4),
    23: (6, 6, 6, 70, 8, 70, 4),
    29: (6, 6, 6, 20, 6, 20, 4),
    37: (6, 6, 6, 76, 6, 76, 4),
}
_SIZES = tuple(_FRACTIONS)
_STEPS = (4_000, 4_800, 6_400, 8_000, 12_000)
_EQUAL_STEPS = 8_000
_MIDPOINTS = (0.552, 0.428, 0.324, 0.269, 0.23)
_ORDERED_SEEDS = 6
_PLATEAU = 0.8
"""A network that has only memorised scores this share of its training fraction."""
_LUCK_OF_SEED = 0.3
"""The share of the variance of a seed's luck that it keeps from one fraction to the next."""
_LUCKS = special.ndtri((np.arange(400) + 0.5) / 400)

Progress = Callable[[float, np.ndarray, float, bool, np.ndarray], np.ndarray]
"""A seed's rise from 0 to 1, given the size, fraction, steps, start, and its Gaussian luck."""


@dataclass(frozen=True)
class Learner(ThresholdSystem):
    """A model of networks whose held-out accuracy rises with their data."""

    name: str
    progress: Progress
    has_equal_steps: bool = True
    has_two_starts: bool = False
    luck_of_split: float = 0
    """If all seeds share a split, the standard deviation of its luck, against a seed's."""
    seeds: ClassVar[int] = sum(map(sum, _SEEDS.values()))

    def scope(self, count: int) -> SampleScope:
        seeds = {
            (float(size), fraction): seeds
            for size in _SIZES
            for fraction, seeds in zip(_FRACTIONS[size], _SEEDS[size], strict=True)
        }
        steps = [_EQUAL_STEPS] * len(_SIZES) if self.has_equal_steps else _STEPS
        return _LearnerScope(Design(seeds, dict(zip(map(float, _SIZES), steps, strict=True))))

    def rise(self, size: float, time: float, is_ordered: bool) -> tuple[np.ndarray, np.ndarray]:
        fractions = np.geomspace(0.02, 0.99, 600)
        lucks = _LUCKS[:, None]
        return fractions, self.progress(size, fractions, time, is_ordered, lucks).mean(axis=0)

    def grid(self, design: Design, key: int) -> Grid:
        parts = []
        for (size, fraction), seeds in design.seeds.items():
            steps = design.steps_at(size)
            parts.append(self._cell(size, fraction, seeds, steps, is_ordered=False, key=key))
            if self.has_two_starts:
                fewer = min(seeds, _ORDERED_SEEDS)
                parts.append(self._cell(size, fraction, fewer, steps, is_ordered=True, key=key))
        table = pd.DataFrame({name: np.hstack([part[name] for part in parts]) for name in parts[0]})
        (grid,) = grid_sources.from_seed_table(table, self.name, Columns())
        return grid

    def _cell(
        self, size: float, fraction: float, seeds: int, steps: int, is_ordered: bool, key: int
    ) -> dict[str, np.ndarray]:
        """Return one condition's columns of a seed table. More seeds leave the first ones alone."""
        of_size = np.random.default_rng([key, int(size), is_ordered]).normal(size=seeds + 1)
        random = np.random.default_rng([key, int(size), is_ordered, round(fraction * 1e9)])
        of_cell, of_examples = random.normal(size=(seeds, 2)).T
        luck = _LUCK_OF_SEED**0.5 * of_size[1:] + (1 - _LUCK_OF_SEED) ** 0.5 * of_cell
        luck += self.luck_of_split * of_size[0]
        settings = {"data.probe": "fixed", "training.max_steps": steps}
        settings["data.split"] = "shared" if self.luck_of_split else "per-seed"
        columns = {
            "operation": "add",
            "p": size,
            "fraction": fraction,
            "start": "generalised" if is_ordered else "random",
            "settings": json.dumps(settings),
            "htc": 0.0,
        }
        cell = {name: np.full(seeds, value) for name, value in columns.items()}
        cell["seed"] = np.arange(seeds)
        plateau = _PLATEAU * fraction
        shares = {ACCURACY: 1.0} | {cut.column(ACCURACY): cut.share for cut in DOUBLINGS}
        for name, share in shares.items():
            progress = self.progress(size, np.array(fraction), share * steps, is_ordered, luck)
            mean = plateau + (1 - plateau) * progress
            noise = np.sqrt(mean * (1 - mean) / (1 - fraction)) / size
            cell[name] = (mean + noise * of_examples).clip(0, 1)
        return cell


class _LearnerScope(SampleScope):
    """A seed costs its steps, whatever its size."""

    def limits(self, size: float) -> tuple[float, float]:
        return 0.02, 0.95

    def price(self, before: Design, after: Design) -> float:
        return _seed_steps(after) - _seed_steps(before)


def _seed_steps(design: Design) -> float:
    return sum(seeds * design.steps_at(size) for (size, _), seeds in design.seeds.items())


def _of_size(values: tuple[float, ...], size: float) -> float:
    return float(np.interp(size, _SIZES, values))


def _jumping(
    width: Callable[[float, float], float],
    size: float,
    fraction: np.ndarray,
    steps: float,
    is_ordered: bool,
    luck: np.ndarray,
    axis: Callable[[np.ndarray], np.ndarray] = np.log,
    scatter: float = 0.9,
    steepness: float = 4,
) -> np.ndarray:
    """Most seeds end near 0 or 1, as a transformer's do. The threshold falls a little with time."""
    midpoint = _of_size(_MIDPOINTS, size) * (steps / _EQUAL_STEPS) ** -0.05
    lead = np.log(9) * (axis(fraction) - axis(np.array(midpoint))) / width(size, steps)
    return special.expit(steepness * (lead + scatter * special.logit(special.ndtr(luck))))


_smooth = partial(_jumping, scatter=0.1, steepness=1)


def _delayed(
    power: float,
    size: float,
    fraction: np.ndarray,
    steps: float,
    is_ordered: bool,
    luck: np.ndarray,
) -> np.ndarray:
    """Both starts share one threshold, and near it ever more slowly, as steps to minus `power`."""
    half_gap = _of_size((0.15, 0.185, 0.215, 0.225, 0.28), size)
    reach = half_gap * (_of_size(_STEPS, size) / steps) ** power * np.exp(0.3 * luck)
    distance = np.log(fraction / _of_size(_MIDPOINTS, size)) + half_gap
    return special.expit(60 * (distance + (reach if is_ordered else -reach)))


def _power(first: float, power: float, size: float, steps: float, knee: float = np.inf) -> float:
    return first * (min(size, knee) / _SIZES[0]) ** power


def _by_time(size: float, steps: float) -> float:
    return 0.2 * (steps / _STEPS[0]) ** -0.4


def _log_pairs(fraction: np.ndarray) -> np.ndarray:
    return np.log(fraction * (2 - fraction))


_CONSTANT = partial(_power, 0.15, 0)
SYSTEMS = (
    Learner("Learner that narrows as 1 / √p", partial(_jumping, partial(_power, 0.18, -0.5))),
    Learner("Learner that keeps its width", partial(_jumping, _CONSTANT)),
    Learner(
        "Learner that narrows up to 23", partial(_jumping, partial(_power, 0.2, -0.9, knee=23))
    ),
    Learner(
        "Learner that narrows with time alone", partial(_jumping, _by_time), has_equal_steps=False
    ),
    Learner(
        "Learner of constant width in distinct pairs",
        partial(_jumping, partial(_power, 0.11, 0), axis=_log_pairs),
    ),
    Learner("Learner with one split", partial(_jumping, _CONSTANT), luck_of_split=0.4),
    Learner("Smooth learner that narrows", partial(_smooth, partial(_power, 0.2, -0.5))),
    Learner("Smooth learner of constant width", partial(_smooth, _CONSTANT)),
    Learner(
        "Learner whose gap closes as 1 / √t",
        partial(_delayed, 0.46),
        has_equal_steps=False,
        has_two_starts=True,
    ),
)
HELD_OUT = (
    Learner("Learner that widens", partial(_jumping, partial(_power, 0.11, 0.4))),
    Learner(
        "Learner that narrows as 1 / p",
        partial(_jumping, partial(_power, 0.3, -1)),
        has_equal_steps=False,
    ),
    Learner("Learner whose gap closes as 1 / t", partial(_delayed, 1), has_two_starts=True),
)
