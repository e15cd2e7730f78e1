"""The yes-or-no systems of known truth, on which the threshold's tests are calibrated."""

from functools import partial

import numpy as np

from fss.calibrate import chances, networks, steps
from fss.calibrate.system import YesOrNoSystem

_PRIMES = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)
_FRACTIONS = np.linspace(0.15, 0.6, 10)
_SIDES = (8, 12, 16, 24, 32, 48)
_VERTICES = (16, 32, 64, 128, 256, 512)
_FEWER_SPINS = (50, 100, 200, 400, 800)
_CUBES = (6, 8, 11, 16, 22)
_CUBIC_CONTROLS = np.linspace(0.22, 0.46, 17)
_KINDS = (20, 50, 120, 300, 800)
_ROWS = (15, 40, 100, 250, 600)


def _about_log_n_over_n(n: int) -> np.ndarray:
    return np.linspace(0.6, 1.8, 11) * np.log(n) / n


def _about_one_over_n(n: int) -> np.ndarray:
    return np.linspace(0.5, 3, 11) / n


def _about_n_log_n(n: int) -> np.ndarray:
    return np.linspace(0.6, 1.8, 11) * n * np.log(n)


def _about_root_n(n: int) -> np.ndarray:
    return np.round(np.linspace(0.3, 2.5, 12) * n**0.5)


def _widely_about_log_n_over_n(n: int) -> np.ndarray:
    return np.geomspace(0.55, 2, 10) * np.log(n) / n


SYSTEMS = (
    YesOrNoSystem(
        "Connectivity of a random graph",
        networks.is_connected,
        _VERTICES,
        _about_log_n_over_n,
        True,
        "moving",
    ),
    YesOrNoSystem(
        "Spanning of a square lattice",
        networks.spans,
        _SIDES,
        np.linspace(0.45, 0.73, 15),
        True,
        "fixed",
    ),
    YesOrNoSystem(
        "First triangle of a random graph",
        networks.has_triangle,
        _VERTICES,
        _about_one_over_n,
        False,
        "moving",
    ),
    YesOrNoSystem("Smooth step", steps.smooth_step, _PRIMES, _FRACTIONS, False, "fixed"),
    YesOrNoSystem(
        "Sliding step", steps.sliding_step, _PRIMES, np.linspace(0.15, 0.7, 12), False, "moving"
    ),
    YesOrNoSystem(
        "Spanning of a cubic lattice",
        partial(networks.spans, dimension=3),
        _CUBES,
        _CUBIC_CONTROLS,
        True,
        "fixed",
    ),
    YesOrNoSystem(
        "A giant component",
        networks.has_giant,
        _FEWER_SPINS,
        np.linspace(0.8, 2.2, 15),
        True,
        "fixed",
    ),
    YesOrNoSystem(
        "Collecting every coupon",
        chances.has_every_coupon,
        _KINDS,
        _about_n_log_n,
        True,
        "moving",
    ),
    YesOrNoSystem(
        "A shared birthday",
        chances.shares_a_birthday,
        tuple(10 * n for n in _KINDS),
        _about_root_n,
        False,
        "moving",
    ),
)

HELD_OUT = (
    YesOrNoSystem(
        "A majority of votes",
        chances.wins_vote,
        (11, 25, 61, 151, 401),
        np.linspace(0.25, 0.75, 21),
        True,
        "fixed",
    ),
    YesOrNoSystem(
        "A site in every row",
        chances.fills_every_row,
        _ROWS,
        _widely_about_log_n_over_n,
        True,
        "moving",
    ),
    YesOrNoSystem(
        "Three heads in a row",
        chances.has_three_in_a_row,
        tuple(4 * n for n in _ROWS),
        np.geomspace(0.03, 0.45, 16),
        False,
        "moving",
    ),
)
