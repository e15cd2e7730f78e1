"""How often hysteresis is found in magnets whose kind of transition is known.

Dynamics are dear, so each system is run once, for `_POOL` times the samples of a cell. A replicate
draws its runs from those with replacement, which makes it a little noisier than fresh runs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from fss.calibrate import dynamics
from fss.calibrate.error_rates import stream
from fss.data.two_starts import TwoStarts
from fss.report.formats import Table
from fss.verdict.chains import hysteresis_of
from fss.verdict.conclusions import Transition
from fss.verdict.rules import Rules
from observables.support import cores

_POOL = 2


@dataclass(frozen=True)
class Magnet:
    """A magnet's dynamics, with its truth and the grid on which it is run."""

    name: str
    truth: Literal["first-order", "continuous", "crossover"]
    run: Callable[[np.random.Generator, int, np.ndarray, int, Sequence[int]], np.ndarray]
    sizes: tuple[int, ...]
    temperatures: np.ndarray
    last_time: int

    @property
    def times(self) -> list[int]:
        return [self.last_time // 2**doublings for doublings in (3, 2, 1, 0)]

    def pool(self, runs: int, seed: int) -> np.ndarray:
        """Run the magnet. The result's axes are size, time, start, temperature and run."""
        jobs = [(stream(self, seed, n), n, self.temperatures, runs, self.times) for n in self.sizes]
        return np.array(cores.map_over(self.run, jobs))

    def table(self, values: np.ndarray) -> pd.DataFrame:
        """Lay out an array like that of `pool` as the rows of `TwoStarts`."""
        axes = self.sizes, self.times, (True, False), self.temperatures, range(values.shape[-1])
        index = pd.MultiIndex.from_product(
            axes, names=["size", "time", "is_ordered", "control", "seed"]
        )
        return pd.Series(values.ravel(), index, name="value").reset_index()


def _mean_field(order: int, field: float = 0) -> Callable[..., np.ndarray]:
    return partial(dynamics.complete_graph, order, field)


def _lattice(states: int, field: float = 0) -> Callable[..., np.ndarray]:
    return partial(dynamics.square_potts, states, field)


def _about_potts(states: int, low: float, high: float) -> np.ndarray:
    return np.linspace(low, high, 13) / np.log(1 + states**0.5)


_SPINS, _MANY_SPINS = (25, 50, 100, 200, 400), (100, 400, 1_600, 6_400, 25_600)
_MORE_SPINS = (200, 400, 800, 1_600, 3_200)
_SIDES, _LONGER_SIDES = (4, 6, 10, 16), (8, 12, 16, 24)
_ABOUT_ONE = np.linspace(0.6, 1.4, 17)

SYSTEMS = (
    Magnet(
        "Three-spin magnet",
        "first-order",
        _mean_field(3, 0.1),
        _MORE_SPINS,
        np.linspace(0.5, 0.8, 21),
        256,
    ),
    Magnet(
        "Three-spin magnet, small",
        "first-order",
        _mean_field(3, 0.1),
        _SPINS,
        np.linspace(0.5, 0.8, 21),
        256,
    ),
    Magnet(
        "Four-spin magnet",
        "first-order",
        _mean_field(4, 0.1),
        _SPINS,
        np.linspace(0.2, 0.65, 19),
        256,
    ),
    Magnet(
        "Ten-state lattice magnet",
        "first-order",
        _lattice(10),
        _LONGER_SIDES,
        _about_potts(10, 0.86, 1.1),
        1_024,
    ),
    Magnet(
        "Twenty-state lattice magnet",
        "first-order",
        _lattice(20),
        _SIDES,
        _about_potts(20, 0.76, 1.12),
        1_024,
    ),
    Magnet("Curie–Weiss", "continuous", _mean_field(2), _SPINS, _ABOUT_ONE, 256),
    Magnet(
        "Curie–Weiss, large and brief", "continuous", _mean_field(2), _MANY_SPINS, _ABOUT_ONE, 64
    ),
    Magnet("Ising lattice", "continuous", _lattice(2), _SIDES, _about_potts(2, 0.8, 1.5), 256),
    Magnet(
        "Ising lattice, large and brief",
        "continuous",
        _lattice(2),
        (8, 12, 20, 32),
        _about_potts(2, 0.75, 1.3),
        256,
    ),
    Magnet(
        "Ising lattice, coarsening",
        "continuous",
        _lattice(2),
        (12, 20, 28, 40),
        _about_potts(2, 0.6, 1.3),
        128,
    ),
    Magnet(
        "Three-state lattice magnet",
        "continuous",
        _lattice(3),
        (6, 10, 16, 24),
        _about_potts(3, 0.8, 1.2),
        512,
    ),
    Magnet(
        "Curie–Weiss, field 0.02", "crossover", _mean_field(2, 0.02), _MANY_SPINS, _ABOUT_ONE, 32
    ),
    Magnet(
        "Ising lattice, field 0.05",
        "crossover",
        _lattice(2, 0.05),
        _SIDES,
        _about_potts(2, 0.8, 1.6),
        64,
    ),
)

# These played no part in the design. One that leads to a change of a test moves to `SYSTEMS`.
HELD_OUT = (
    Magnet(
        "Five-spin magnet",
        "first-order",
        _mean_field(5, 0.15),
        _SPINS,
        np.linspace(0.2, 0.7, 21),
        512,
    ),
    Magnet(
        "Fifteen-state lattice magnet",
        "first-order",
        _lattice(15),
        (6, 8, 12, 16),
        _about_potts(15, 0.8, 1.16),
        512,
    ),
    Magnet(
        "Four-state lattice magnet",
        "continuous",
        _lattice(4),
        _SIDES,
        _about_potts(4, 0.8, 1.2),
        512,
    ),
    Magnet(
        "Three-spin magnet, field 0.35",
        "crossover",
        _mean_field(3, 0.35),
        _SPINS,
        np.linspace(0.7, 1.6, 16),
        32,
    ),
)


@dataclass(frozen=True)
class HysteresisRates:
    """The shares of one magnet's replicates in which hysteresis is supported, and rejected."""

    system: str
    truth: str
    samples: int
    supported: float
    rejected: float


def measure(
    magnets: Sequence[Magnet], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[HysteresisRates]:
    """Yield the rates for each magnet and each count of runs in a cell."""
    for magnet in magnets:
        pool = magnet.pool(_POOL * max(counts), seed)
        for count in counts:
            jobs = [
                (magnet, pool, count, stream(magnet, seed, count, n), rules)
                for n in range(replicates)
            ]
            verdicts = cores.map_over(replicate, jobs)
            shares = (verdicts.count(each) / replicates for each in ("supported", "rejected"))
            yield HysteresisRates(magnet.name, magnet.truth, count, *shares)


def replicate(
    magnet: Magnet, pool: np.ndarray, count: int, random: np.random.Generator, rules: Rules
) -> Transition:
    """Draw `count` of the pool's runs in each cell, and judge them."""
    sizes, _, *cells, runs = pool.shape
    drawn = np.take_along_axis(pool, random.integers(runs, size=(sizes, 1, *cells, count)), -1)
    starts = TwoStarts(magnet.table(drawn), ("cold", "hot"), "sweeps", "m")
    return hysteresis_of(starts, rules).verdict.verdict


def as_tables(rates: list[HysteresisRates]) -> list[Table]:
    rows = [
        [x.system, x.truth, str(x.samples), f"{x.supported:.1%}", f"{x.rejected:.1%}"]
        for x in rates
    ]
    return [Table("hysteresis", ["System", "Truth", "Samples", "Supported", "Rejected"], rows)]
