"""A sampler of the q-state Potts model on a periodic square lattice.

For q > 4 its transition is of first order, at the coupling ln(1 + √q) (Baxter, J. Phys. C 6, L445,
1973). A Markov chain at one coupling would stay in one phase for very long, so the chains here hold
the number b of Fortuin–Kasteleyn bonds fixed, and never have to cross between the phases.

With S pairs of equal neighbours, e^(coupling · S) = Σ_b C(S, b) v^b, where v = e^coupling − 1. So b
has the weight Z_b v^b, where Z_b sums C(S, b) over all spins, and Z_(b+1) / Z_b is the mean of
(S − b) / (b + 1) at fixed b. A sample draws b by that weight, and then one recorded state of b's
chain. Samples are therefore independent draws from one fixed Monte Carlo estimate of the Boltzmann
distribution, and not from the exact one.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

_CHAINS = 64
_DISCARDED_SWEEPS = 100
_RECORDED_SWEEPS = 900


class _Record(NamedTuple):
    """The states that the chains visited, as [chain, sweep], with each chain's b and ln Z_b."""

    order: np.ndarray
    equal_share: np.ndarray
    bonds: np.ndarray
    log_weights: np.ndarray


def magnetisation(
    random: np.random.Generator,
    side: int,
    coupling: float,
    count: int,
    states: int = 10,
    width: int | None = None,
) -> np.ndarray:
    """Sample (q · the commonest state's share − 1) / (q − 1), on side × (width or side) sites."""
    record = _record(states, side, width or side)
    return record.order[_visits(random, record, coupling, count)]


def equal_neighbours(
    random: np.random.Generator, side: int, coupling: float, count: int, states: int = 10
) -> np.ndarray:
    """Sample the share of neighbours that are equal. It jumps, but vanishes in neither phase."""
    record = _record(states, side, side)
    return record.equal_share[_visits(random, record, coupling, count)]


def _visits(
    random: np.random.Generator, record: _Record, coupling: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a chain and a sweep for each sample."""
    chances = special.softmax(record.log_weights + record.bonds * np.log(np.expm1(coupling)))
    chains = random.choice(len(chances), count, p=chances)
    return chains, random.integers(_RECORDED_SWEEPS, size=count)


@cache
def _record(states: int, rows: int, columns: int) -> _Record:
    """Run a Swendsen–Wang chain at each of some evenly spaced numbers of bonds.

    A sweep puts exactly b bonds on random pairs of equal neighbours, and gives each cluster a
    random state. The ratios Z_(b+1) / Z_b between the chains' b are interpolated.
    """
    random = np.random.default_rng([states, rows, columns])
    sites = rows * columns
    bonds = np.arange(1, 2 * sites, math.ceil(2 * sites / _CHAINS))
    chains = np.arange(len(bonds))
    index = np.arange(len(bonds) * sites, dtype=np.int32).reshape(-1, rows, columns)
    neighbours = np.stack([np.roll(index, 1, axis) for axis in (1, 2)], axis=-1).reshape(-1, 2)
    spins = np.zeros(index.size, np.int8)
    sweeps = _DISCARDED_SWEEPS + _RECORDED_SWEEPS
    order = np.empty((len(bonds), sweeps))
    equal_pairs = np.empty((len(bonds), sweeps))
    for sweep in range(sweeps):
        is_equal = (spins[neighbours] == spins[:, None]).reshape(len(bonds), -1)
        tallies = np.bincount(
            index.ravel() // sites * states + spins, minlength=chains.size * states
        )
        order[:, sweep] = tallies.reshape(-1, states).max(axis=1) / sites
        equal_pairs[:, sweep] = is_equal.sum(axis=1)
        keys = random.random(is_equal.shape) - is_equal
        is_bond = keys <= np.sort(keys)[chains, bonds - 1, None]
        # A pair without a bond becomes a loop from its first site to itself.
        ends = np.where(is_bond.reshape(-1, 2), neighbours, index.reshape(-1, 1)).ravel()
        starts = np.arange(0, ends.size + 1, 2, dtype=np.int32)
        graph = sparse.csr_array((np.ones(ends.size), ends, starts), shape=(index.size,) * 2)
        clusters, labels = csgraph.connected_components(graph, directed=False)
        spins = random.integers(states, size=clusters, dtype=np.int8)[labels]
    order = order[:, _DISCARDED_SWEEPS:]
    equal_pairs = equal_pairs[:, _DISCARDED_SWEEPS:]
    log_ratios = np.log((equal_pairs.mean(axis=1) - bonds) / (bonds + 1))
    steps = np.interp(np.arange(bonds[-1] + 1), bonds, log_ratios)
    log_weights = (steps.cumsum() - steps)[bonds]
    return _Record(
        (states * order - 1) / (states - 1), equal_pairs / (2 * sites), bonds, log_weights
    )
