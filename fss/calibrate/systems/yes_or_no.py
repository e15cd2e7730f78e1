"""The yes-or-no systems of known truth, on which the threshold's intervals are calibrated."""

from functools import partial

import numpy as np

from fss.calibrate.systems import chances, percolation, steps
from fss.calibrate.systems.system import YesOrNoSystem

_PRIMES = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)
_FRACTIONS = np.linspace(0.15, 0.6, 10)
_SIDES = (8, 12, 16, 24, 32, 48)
_VERTICES = (16, 32, 64, 128, 256, 512)
_FEWER_SPINS = (50, 100, 200, 400, 800)
_CUBES = (6, 8, 11, 16, 22)
_CUBIC_CONTROLS = np.linspace(0.22, 0.46, 17)
_KINDS = (20, 50, 120, 300, 800)
_DOUBLING = (20, 40, 80, 160, 320)
_SMALL_PRIMES = (17, 23, 29, 37, 47, 59)
_ABOUT_THE_STEP = np.linspace(0.15, 0.65, 13)
_NEAR_THE_STEP = np.linspace(0.25, 0.55, 11)
_PURSES = (4, 6, 10, 16, 26)
_BETS = np.linspace(0.3, 0.8, 21) + 0.001  # The formula has no value at exactly a half.
_ROWS = (15, 40, 100, 250, 600)


def _about_log_n_over_n(n: int) -> np.ndarray:
    return np.linspace(0.6, 1.8, 11) * np.log(n) / n


def _about_one_over_n(n: int) -> np.ndarray:
    return np.linspace(0.5, 3, 11) / n


def _about_n_log_n(n: int) -> np.ndarray:
    return np.linspace(0.6, 1.8, 11) * n * np.log(n)


def _about_log_n(n: int) -> np.ndarray:
    return np.linspace(0.5, 2, 13) * np.log(n)


def _about_root_n(n: int) -> np.ndarray:
    return np.round(np.linspace(0.3, 2.5, 12) * n**0.5)


def _widely_about_log_n_over_n(n: int) -> np.ndarray:
    return np.geomspace(0.55, 2, 10) * np.log(n) / n


def _about_a_power(power: float, n: int) -> np.ndarray:
    return n**power * (1 + np.linspace(-2, 2, 9) / n**0.5)


def _about_n(n: int) -> np.ndarray:
    return n + np.arange(-3.0, 7)


SYSTEMS = (
    YesOrNoSystem(
        "Connectivity of a random graph", percolation.is_connected, _VERTICES, _about_log_n_over_n
    ),
    YesOrNoSystem(
        "Spanning of a square lattice", percolation.spans, _SIDES, np.linspace(0.45, 0.73, 15)
    ),
    YesOrNoSystem(
        "First triangle of a random graph", percolation.has_triangle, _VERTICES, _about_one_over_n
    ),
    YesOrNoSystem("Smooth step", steps.smooth_step, _PRIMES, _FRACTIONS),
    YesOrNoSystem("Sliding step", steps.sliding_step, _PRIMES, np.linspace(0.15, 0.7, 12)),
    YesOrNoSystem(
        "Spanning of a cubic lattice",
        partial(percolation.spans, dimension=3),
        _CUBES,
        _CUBIC_CONTROLS,
    ),
    YesOrNoSystem(
        "A giant component", percolation.has_giant, _FEWER_SPINS, np.linspace(0.8, 2.2, 15)
    ),
    YesOrNoSystem("Collecting every coupon", chances.has_every_coupon, _KINDS, _about_n_log_n),
    YesOrNoSystem(
        "A shared birthday", chances.shares_a_birthday, tuple(10 * n for n in _KINDS), _about_root_n
    ),
    YesOrNoSystem(
        "A majority of votes",
        chances.wins_vote,
        (11, 25, 61, 151, 401),
        np.linspace(0.25, 0.75, 21),
    ),
    YesOrNoSystem(
        "A site in every row", chances.fills_every_row, _ROWS, _widely_about_log_n_over_n
    ),
    YesOrNoSystem(
        "Three heads in a row",
        chances.has_three_in_a_row,
        tuple(4 * n for n in _ROWS),
        np.geomspace(0.03, 0.45, 16),
    ),
    *(
        YesOrNoSystem(
            name, partial(steps.narrowing_step, partial(steps.power_width, *width)), sizes, controls
        )
        for name, width, sizes, controls in (
            ("Step that narrows up to 80", (0.12, -0.4, 80), _DOUBLING, _ABOUT_THE_STEP),
            ("Step that narrows slowly up to 60", (0.11, -0.3, 60), _DOUBLING, _ABOUT_THE_STEP),
            ("Step that narrows fast up to 29", (0.07, -0.9, 29), _SMALL_PRIMES, _NEAR_THE_STEP),
        )
    ),
    YesOrNoSystem(
        "A vote with a common mood",
        chances.wins_swayed_vote,
        (11, 31, 91, 271, 811),
        np.linspace(0.25, 0.75, 13),
    ),
    YesOrNoSystem(
        "Survival of a family", chances.survives, (2, 4, 8, 16, 32), np.linspace(0.5, 2.6, 15)
    ),
    YesOrNoSystem(
        "Step that keeps narrowing",
        partial(steps.narrowing_step, partial(steps.power_width, 0.08, -0.42, np.inf)),
        _SMALL_PRIMES,
        _NEAR_THE_STEP,
    ),
    *(
        YesOrNoSystem(
            f"Midpoint as a power {power:g}",
            partial(steps.power_step, power),
            _DOUBLING,
            partial(_about_a_power, power),
        )
        for power in (-0.2, -0.713, -1.5)
    ),
    YesOrNoSystem("A gambler with two coins", partial(chances.wins_from, 2), _PURSES, _BETS),
    YesOrNoSystem("A gambler with half the coins", partial(chances.wins_from, 0.5), _PURSES, _BETS),
    YesOrNoSystem(
        "Random vectors span a space", chances.spans_the_space, (10, 14, 19, 26, 36), _about_n
    ),
    YesOrNoSystem(
        "Arcs cover a circle", chances.has_no_gap, (10, 25, 60, 150, 400), _about_log_n_over_n
    ),
    YesOrNoSystem(
        "Midpoint as a power -0.45, on small primes",
        partial(steps.power_step, -0.45),
        _SMALL_PRIMES,
        partial(_about_a_power, -0.45),
    ),
    YesOrNoSystem(
        "A vote that follows 20 leaders",
        chances.wins_led_vote,
        (5, 15, 45, 135, 405),
        np.linspace(0.15, 0.85, 15),
    ),
    YesOrNoSystem(
        "A mean of at most 16 readings",
        partial(chances.exceeds_the_mean, 16),
        (4, 8, 16, 32, 64, 128),
        np.linspace(0.3, 1.9, 17),
    ),
    YesOrNoSystem(
        "A mean of all readings",
        partial(chances.exceeds_the_mean, np.inf),
        (4, 6, 9, 14, 20),
        np.linspace(0.3, 1.9, 17),
    ),
    YesOrNoSystem(
        "The longest of many waits",
        partial(chances.outlasts_the_waits, np.inf),
        (8, 25, 80, 250, 800),
        _about_log_n,
    ),
)

HELD_OUT = (
    YesOrNoSystem(
        "A mean with a common error",
        chances.exceeds_a_shifted_mean,
        (3, 8, 20, 50, 125, 300),
        np.linspace(0.2, 1.9, 18),
    ),
    YesOrNoSystem(
        "The longest of at most 30 waits",
        partial(chances.outlasts_the_waits, 30),
        (3, 8, 25, 80, 250, 800),
        np.linspace(0.5, 7, 21),
    ),
    YesOrNoSystem(
        "The highest of many readings",
        chances.exceeds_all_readings,
        (5, 15, 50, 150, 500),
        np.linspace(0.2, 4, 20),
    ),
    YesOrNoSystem(
        "A gambler with a third of the coins",
        partial(chances.wins_from, 1 / 3),
        (6, 9, 15, 24, 39),
        _BETS,
    ),
    YesOrNoSystem(
        "A mean of at most 5 readings",
        partial(chances.exceeds_the_mean, 5),
        (2, 3, 5, 8, 13),
        np.geomspace(0.15, 3, 14),
    ),
)
