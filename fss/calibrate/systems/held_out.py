"""Simulated systems of known truth that played no part in designing the audit.

`fss.calibrate --held-out` runs them.

One that leads to a change of a test is held out no longer: move it to `systems`, and add another.
"""

from functools import partial

import numpy as np

from fss.calibrate.systems import percolation, spins
from fss.calibrate.systems.system import System

_ROTORS = (40, 80, 160, 320, 640, 1280)
_SIDES = (10, 14, 20, 28, 40)

SYSTEMS = (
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
        _SIDES,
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
    System("Percolation from sources", percolation.wetted, _SIDES, np.linspace(0.35, 0.8, 16), 2),
    System(
        "Curie–Weiss, field 0.02",
        partial(spins.curie_weiss, field=0.02),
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
