"""The systems of known truth on which the two rule sets are calibrated.

`SYSTEMS` were in view while the audit's tests were designed, and `HELD_OUT` were not.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fss.calibrate.systems import lattice_potts, percolation, spins, steps
from fss.calibrate.systems.spins import curie_weiss, ising_chain, potts
from fss.calibrate.systems.system import System

_SPINS = (64, 128, 256, 512, 1024, 2048)
_TEMPERATURES = np.linspace(0.71, 1.31, 16)
_PRIMES = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)
_FRACTIONS = np.linspace(0.15, 0.6, 10)
_NOISES: dict[str, Callable[[int], float]] = {
    "constant": partial(steps.power_noise, 0),
    "shrinking": partial(steps.power_noise, -0.5),
    "growing": partial(steps.power_noise, 0.5),
    "saturating": steps.saturating_noise,
}
_FINE = np.linspace(0.71, 1.31, 61)
_UNEVEN = np.array(
    [0.6, 0.75, 0.85, 0.91, 0.95, 0.98, 1.005, 1.03, 1.05, 1.08, 1.12, 1.18, 1.27, 1.4]
)
_SIDES = (8, 12, 16, 24, 32, 48)
_VERTICES = (16, 32, 64, 128, 256, 512)
_FEWER_SPINS = (50, 100, 200, 400, 800)
_SPIN_ONE_TEMPERATURES = np.linspace(0.46, 0.91, 16)
_CUBES = (6, 8, 11, 16, 22)
_CUBIC_CONTROLS = np.linspace(0.22, 0.46, 17)
_SQUARE_LATTICE = 0.592746


def _scaled_temperatures(n: int) -> np.ndarray:
    return 1 + np.linspace(-3, 6, 16) / n**0.5


_in_weak_field = partial(curie_weiss, field=0.01)

SYSTEMS = (
    System("Curie–Weiss", curie_weiss, _SPINS, _TEMPERATURES, 1, "continuous", 1.0),
    System(
        "Three-state Potts",
        potts,
        (100, 200, 400, 800, 1600),
        np.linspace(2.65, 2.89, 25),
        1,
        "first-order",
        4 * np.log(2),
    ),
    System("Curie–Weiss, field 0.05", partial(curie_weiss, field=0.05), _SPINS, _TEMPERATURES, 1),
    System("Curie–Weiss, field 0.01", _in_weak_field, _SPINS, _TEMPERATURES, 1),
    System("Ising chain", ising_chain, (16, 32, 64, 128, 256, 512), np.linspace(0.2, 1.4, 13), 1),
    *(
        System(
            f"Look-alike, {name} noise",
            partial(steps.look_alike, noise),
            _PRIMES,
            _FRACTIONS,
            None,
        )
        for name, noise in _NOISES.items()
    ),
    System(
        "Look-alike, sharpens to p = 40", partial(steps.levelling, 40), _PRIMES, _FRACTIONS, None
    ),
    System("Curie–Weiss, fine grid", curie_weiss, _SPINS, _FINE, 1, "continuous", 1.0),
    System("Curie–Weiss, uneven grid", curie_weiss, _SPINS, _UNEVEN, 1, "continuous", 1.0),
    System(
        "Curie–Weiss, a grid per size",
        curie_weiss,
        _SPINS,
        _scaled_temperatures,
        1,
        "continuous",
        1.0,
    ),
    System(
        "Square-lattice percolation",
        percolation.largest_cluster,
        _SIDES,
        np.linspace(0.45, 0.73, 15),
        2,
        "continuous",
        _SQUARE_LATTICE,
    ),
    System(
        "Giant component",
        percolation.giant_component,
        _SPINS[:-1],
        np.linspace(0.5, 2, 16),
        1,
        "continuous",
        1.0,
    ),
    System("Curie–Weiss, field 0.01, fine grid", _in_weak_field, _SPINS, _FINE, 1),
    System("Curie–Weiss, field 0.01, uneven grid", _in_weak_field, _SPINS, _UNEVEN, 1),
    System(
        "Curie–Weiss, field 0.01, a grid per size", _in_weak_field, _SPINS, _scaled_temperatures, 1
    ),
    System(
        "Percolation on a strip",
        percolation.strip_cluster,
        _VERTICES,
        np.linspace(0.5, 0.95, 16),
        1,
    ),
    System(
        "Spin-1 magnet",
        spins.spin_one,
        _FEWER_SPINS,
        _SPIN_ONE_TEMPERATURES,
        1,
        "continuous",
        2 / 3,
    ),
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
        partial(percolation.largest_cluster, dimension=3),
        _CUBES,
        _CUBIC_CONTROLS,
        3,
        "continuous",
        0.311608,
    ),
    System(
        "Spin-1 magnet, field 0.02",
        partial(spins.spin_one, field=0.02),
        _FEWER_SPINS,
        _SPIN_ONE_TEMPERATURES,
        1,
    ),
    System(
        "Three-spin magnet, field 0.35",
        partial(spins.three_spin, field=0.35),
        _FEWER_SPINS,
        np.linspace(0.1, 0.6, 21),
        1,
    ),
    System(
        "Percolation on a bar",
        percolation.bar_cluster,
        (12, 24, 48, 96, 192),
        np.linspace(0.3, 0.9, 16),
        1,
    ),
    System(
        "Ten-state lattice magnet",
        lattice_potts.magnetisation,
        (6, 8, 12, 16, 24),
        np.linspace(1.2, 1.6, 17),
        2,
        "first-order",
        np.log1p(10**0.5),
    ),
    System(
        "Eight-state lattice magnet",
        partial(lattice_potts.magnetisation, states=8),
        (8, 12, 16, 24, 32),
        np.linspace(1.26, 1.4, 21),
        2,
        "first-order",
        np.log1p(8**0.5),
    ),
    System(
        "Ten-state lattice magnet, energy",
        lattice_potts.equal_neighbours,
        (8, 12, 16, 20, 24),
        np.linspace(1.34, 1.48, 15),
        2,
        "first-order",
        np.log1p(10**0.5),
    ),
    System("Helix–coil chain", spins.helix, _VERTICES[:-1], np.linspace(-0.25, 0.25, 21), 1),
)


_ROTORS = (40, 80, 160, 320, 640, 1280)
_OTHER_SIDES = (10, 14, 20, 28, 40)

HELD_OUT = (
    System(
        "Planar rotors", spins.rotors, _ROTORS, np.linspace(0.33, 0.69, 19), 1, "continuous", 0.5
    ),
    System(
        "Four-spin magnet",
        spins.four_spin,
        (16, 24, 36, 54, 80),
        np.linspace(0.5, 0.86, 19),
        1,
        "first-order",
        0.6888,
    ),
    System(
        "Triangular-lattice percolation",
        percolation.triangular_cluster,
        _OTHER_SIDES,
        np.linspace(0.34, 0.68, 14),
        2,
        "continuous",
        0.5,
    ),
    System(
        "Percolation in four dimensions",
        partial(percolation.largest_cluster, dimension=4),
        (4, 5, 6, 8, 10),
        np.linspace(0.12, 0.36, 16),
        4,
        "continuous",
        0.196889,
    ),
    System(
        "Percolation on a wider strip",
        partial(percolation.strip_cluster, width=7),
        (14, 28, 56, 112, 224),
        np.linspace(0.45, 0.9, 16),
        1,
    ),
    System(
        "Percolation from sources", percolation.wetted, _OTHER_SIDES, np.linspace(0.35, 0.8, 16), 2
    ),
    System(
        "Curie–Weiss, field 0.02",
        partial(curie_weiss, field=0.02),
        _ROTORS,
        np.linspace(0.6, 1.5, 19),
        1,
    ),
    System(
        "Blume–Capel magnet",
        spins.blume_capel,
        (14, 22, 34, 52, 80),
        np.linspace(0.42, 0.58, 21),
        1,
        "first-order",
        0.4867,
    ),
    System("Magnet of grains", spins.grains, (15, 30, 60, 120, 240), np.linspace(0.5, 0.86, 19), 1),
)
