"""Systems that were first run after the tests had their form. Never change a test to suit them."""

from functools import partial

import numpy as np

from fss.calibrate import networks, spins
from fss.calibrate.system import System, YesOrNoSystem

_SPINS = (50, 100, 200, 400, 800)
_TEMPERATURES = np.linspace(0.46, 0.91, 16)
_CUBES = (6, 8, 11, 16, 22)
_CUBIC_CONTROLS = np.linspace(0.22, 0.46, 17)
_KINDS = (20, 50, 120, 300, 800)


def _has_every_coupon(random: np.random.Generator, n: int, draws: float, count: int) -> np.ndarray:
    return random.geometric(np.arange(1, n + 1) / n, (count, n)).sum(axis=1) <= draws


def _shares_a_birthday(
    random: np.random.Generator, n: int, people: float, count: int
) -> np.ndarray:
    return random.random(count) > np.prod(1 - np.arange(int(people)) / n)


def _about_n_log_n(n: int) -> np.ndarray:
    return np.linspace(0.6, 1.8, 11) * n * np.log(n)


def _about_root_n(n: int) -> np.ndarray:
    return np.round(np.linspace(0.3, 2.5, 12) * n**0.5)


SYSTEMS = (
    System("Spin-1 magnet", spins.spin_one, _SPINS, _TEMPERATURES, 1, "continuous", 2 / 3),
    System(
        "Three-spin magnet",
        spins.three_spin,
        (20, 30, 45, 70, 100),
        np.linspace(0.5, 0.8, 21),
        1,
        "first-order",
        0.6721,
    ),
    System(
        "Cubic-lattice percolation",
        partial(networks.largest_cluster, dimension=3),
        _CUBES,
        _CUBIC_CONTROLS,
        3,
        "continuous",
        0.311608,
    ),
    System(
        "Spin-1 magnet, field 0.02", partial(spins.spin_one, field=0.02), _SPINS, _TEMPERATURES, 1
    ),
    System(
        "Three-spin magnet, field 0.35",
        partial(spins.three_spin, field=0.35),
        _SPINS,
        np.linspace(0.1, 0.6, 21),
        1,
    ),
    System(
        "Percolation on a bar",
        networks.bar_cluster,
        (12, 24, 48, 96, 192),
        np.linspace(0.3, 0.9, 16),
        1,
    ),
)

YES_OR_NO_SYSTEMS = (
    YesOrNoSystem(
        "Spanning of a cubic lattice",
        partial(networks.spans, dimension=3),
        _CUBES,
        _CUBIC_CONTROLS,
        True,
        "fixed",
    ),
    YesOrNoSystem(
        "A giant component", networks.has_giant, _SPINS, np.linspace(0.8, 2.2, 15), True, "fixed"
    ),
    YesOrNoSystem(
        "Collecting every coupon",
        _has_every_coupon,
        _KINDS,
        _about_n_log_n,
        True,
        "moving",
    ),
    YesOrNoSystem(
        "A shared birthday",
        _shares_a_birthday,
        tuple(10 * n for n in _KINDS),
        _about_root_n,
        False,
        "moving",
    ),
)
