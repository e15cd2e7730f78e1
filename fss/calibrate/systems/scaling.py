"""Systems whose scaling exponents are known, on which `fss.collapse` is calibrated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fss.calibrate.systems import chances, percolation, spins
from fss.calibrate.systems.system import Sampled, Sampler
from fss.collapse.fit.points import Points


@dataclass(frozen=True)
class Scaling(Sampled):
    """A system whose scaling exponents are known."""

    truth: tuple[float, float, float] | None
    """The critical point, 1/ν and β/ν of its mean, or None for a crossover."""

    def points(self, random: np.random.Generator, count: int) -> Points:
        """Draw `count` samples in each cell, and return their means and standard errors."""
        rows = [
            (series.size, control, cell.values.mean(), cell.values.std(ddof=1) / count**0.5)
            for series in self.sample(random, count).series
            for control, cell in zip(series.controls, series.cells, strict=True)
        ]
        return Points(*np.transpose(rows))


def _made_up(
    shape: Callable[[np.ndarray], np.ndarray],
    omega: float,
    random: np.random.Generator,
    size: int,
    control: float,
    count: int,
) -> np.ndarray:
    """Sample a scaling form with Gaussian noise, and corrections of a tenth at size 8.

    Its critical point is 2, with 1/ν = 1.1 and β/ν = 0.3.
    """
    x = (control - 2) * size**1.1 / 4
    fading = (size / 8) ** -omega
    mean = shape(x) * (1 + 0.1 * fading * np.cos(np.tanh(x) + 0.5)) + 0.03 * fading
    return size**-0.3 * random.normal(mean, 0.1, count)


def _step(x: np.ndarray) -> np.ndarray:
    return 1.2 - np.tanh(x)


def _peak(x: np.ndarray) -> np.ndarray:
    return 2 / (1 + (x - 0.3) ** 2)


def _levelling(random: np.random.Generator, size: int, control: float, count: int) -> np.ndarray:
    """Sample a sigmoid that sharpens only up to a size of about 20."""
    return random.normal(_step((control - 2) * -np.expm1(-size / 20) * 6), 0.1, count)


def _exact(
    shape: Callable[[np.ndarray], np.ndarray],
    beta_over_nu: float,
    added: Callable[[float, float], float] | None,
    random: np.random.Generator,
    size: int,
    control: float,
    count: int,
) -> np.ndarray:
    """Sample a scaling form without corrections, plus a term `added` for each size and control.

    Its critical point is 2, with 1/ν = 0.8. Both the size and the term are relative to size 16.
    """
    x = (control - 2) * size**0.8 / 2
    relative = size / 16
    background = added(relative, control - 2) if added else 0
    return relative**-beta_over_nu * random.normal(shape(x), 0.2, count) + background


def _skewed(random: np.random.Generator, size: int, control: float, count: int) -> np.ndarray:
    """Sample an exact scaling form with exponential noise, whose error grows with its mean."""
    return size**-0.3 * random.exponential(_step((control - 2) * size**0.8 / 2), count)


def _yes_or_no(random: np.random.Generator, size: int, control: float, count: int) -> np.ndarray:
    return random.random(count) < (1 + np.tanh((control - 2) * size**0.8 / 2)) / 2


def _slope(x: np.ndarray) -> np.ndarray:
    return 3 - np.arcsinh(x)


def _logarithm(strength: float, size: float, control: float) -> float:
    return strength * np.log(size)


def _power(strength: float, power: float, size: float, control: float) -> float:
    return strength * size**power


def _regular(size: float, control: float) -> float:
    return 0.5 + control


def _with_background(
    name: str,
    shape: Callable[[np.ndarray], np.ndarray],
    beta_over_nu: float,
    added: Callable[[float, float], float] | None,
) -> Scaling:
    sampler = partial(_exact, shape, beta_over_nu, added)
    return Scaling(name, sampler, _DOUBLINGS, np.linspace(1.8, 2.2, 17), (2, 0.8, beta_over_nu))


def _with_few_seeds(name: str, sampler: Sampler, seeds: int, beta_over_nu: float = 0.3) -> Scaling:
    sizes = (16, 24, 32, 48, 64, 96, 128)
    controls = np.linspace(1.8, 2.2, 100)
    return Scaling(name, sampler, sizes, controls, (2, 0.8, beta_over_nu), seeds=seeds)


_DOUBLINGS = (16, 32, 64, 128, 256)
_SIDES = (8, 12, 16, 24, 32, 48)
_SPINS = (64, 128, 256, 512, 1024, 2048)
_AROUND_TWO = np.linspace(1.6, 2.4, 33)
_TEMPERATURES = np.linspace(0.6, 1.4, 33)
_OCCUPATIONS = np.linspace(0.45, 0.73, 21)

SYSTEMS = (
    Scaling("A step, ω = 1", partial(_made_up, _step, 1), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("A step, ω = 0.5", partial(_made_up, _step, 0.5), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("A peak, ω = 1.5", partial(_made_up, _peak, 1.5), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("Curie–Weiss", spins.curie_weiss, _SPINS, _TEMPERATURES, (1, 0.5, 0.25)),
    Scaling(
        "Square-lattice percolation",
        percolation.largest_cluster,
        _SIDES,
        _OCCUPATIONS,
        (0.592746, 0.75, 5 / 48),
    ),
    Scaling(
        "Spanning of a square lattice", percolation.spans, _SIDES, _OCCUPATIONS, (0.592746, 0.75, 0)
    ),
    Scaling(
        "A majority of votes",
        chances.wins_vote,
        (11, 25, 61, 151, 401),
        np.linspace(0.25, 0.75, 41),
        (0.5, 0.5, 0),
    ),
    Scaling(
        "Curie–Weiss, field 0.05",
        partial(spins.curie_weiss, field=0.05),
        _SPINS,
        _TEMPERATURES,
        None,
    ),
    Scaling(
        "Curie–Weiss, field 0.01",
        partial(spins.curie_weiss, field=0.01),
        _SPINS,
        _TEMPERATURES,
        None,
    ),
    Scaling(
        "Ising chain", spins.ising_chain, (16, 32, 64, 128, 256), np.linspace(0.2, 1.4, 25), None
    ),
    Scaling("A step that stops sharpening", _levelling, (8, 16, 32, 64, 128), _AROUND_TWO, None),
    _with_few_seeds("Few seeds: a step", partial(_exact, _step, 0.3, None), 4),
    _with_few_seeds("Few seeds: skewed noise", _skewed, 8),
    _with_background("Added: 1.5 ln size", _slope, 0, partial(_logarithm, 1.5)),
    _with_background("Added: −0.3 ln size", _step, 0, partial(_logarithm, -0.3)),
    _with_background("Added: 0.05 ln size", _step, 0.3, partial(_logarithm, 0.05)),
    _with_background("Added: 0.2 √size", _peak, 0, partial(_power, 0.2, 0.5)),
    _with_background("Added: a regular part", _step, 0.3, _regular),
)

HELD_OUT = (
    _with_background("Added: −0.8 ln size, on a peak", _peak, 0, partial(_logarithm, -0.8)),
    _with_background(
        "Added: 0.4 ln size, on a growing peak", _peak, -0.4, partial(_logarithm, 0.4)
    ),
    _with_background("Added: −0.5 / size", _slope, 0.2, partial(_power, -0.5, -1)),
    _with_background("Added: 0.02 size", _step, 0, partial(_power, 0.02, 1)),
    _with_background("Added: nothing", _slope, 0.2, None),
    _with_few_seeds("Few seeds: yes or no", _yes_or_no, 6, 0),
)
