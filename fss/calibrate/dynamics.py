"""Monte Carlo dynamics of magnets from a cold and from a hot start.

A cold start has all spins alike, and a hot one has them at random. Each function returns an array
[time, start, temperature, run], with the cold start first. Time is in sweeps, each of which gives
every spin one update on average.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

_STEPS_IN_A_SWEEP = 8


def complete_graph(
    order: int,
    field: float,
    random: np.random.Generator,
    spins: int,
    temperatures: np.ndarray,
    runs: int,
    times: Sequence[int],
) -> np.ndarray:
    """Return |m| under Glauber's dynamics, for the energy −N·(m^order / order + field·m).

    Order 2 is the Curie–Weiss magnet, and a higher one has a first-order transition. In each short
    step, a random eighth of the spins are drawn again from the heat bath.
    """
    shape = (2, len(temperatures), runs)
    up = np.stack([np.full(shape[1:], spins), random.binomial(spins, 0.5, shape[1:])])
    measured = []
    for step in range(1, max(times) * _STEPS_IN_A_SWEEP + 1):
        local_field = (2 * up / spins - 1) ** (order - 1) + field
        rises = special.expit(2 * local_field / temperatures[:, None])
        gained = random.binomial(spins - up, rises / _STEPS_IN_A_SWEEP)
        up = up + gained - random.binomial(up, (1 - rises) / _STEPS_IN_A_SWEEP)
        if step / _STEPS_IN_A_SWEEP in times:
            measured.append(np.abs(2 * up / spins - 1))
    return np.array(measured)


def square_potts(
    states: int,
    field: float,
    random: np.random.Generator,
    side: int,
    temperatures: np.ndarray,
    runs: int,
    times: Sequence[int],
) -> np.ndarray:
    """Return the order parameter of the Potts model on a periodic square lattice of even side.

    The update is Metropolis's, on the two colours of a chequerboard in turn. The field favours the
    cold start's state. Without one, the transition lies at 1 / ln(1 + √states), and is first order
    for more than four states (Baxter, J. Phys. C 6, L445, 1973). Two states are Ising's magnet.
    """
    shape = (side * side, 2, len(temperatures), runs)
    spins = random.integers(states, size=shape, dtype=np.int8)
    spins[:, 0] = 0
    places = np.arange(side * side).reshape(side, side)
    neighbours = np.array([np.roll(places, by, axis).ravel() for axis in (0, 1) for by in (1, -1)])
    is_black = np.indices(places.shape).sum(axis=0).ravel() % 2 == 0
    heat, measured = temperatures[:, None].astype(np.float32), []
    for sweep in range(1, max(times) + 1):
        for sites in (np.flatnonzero(is_black), np.flatnonzero(~is_black)):
            old = spins[sites]
            new = random.integers(states, size=old.shape, dtype=np.int8)
            cost = np.zeros_like(old)
            for beside in spins[neighbours[:, sites]]:
                cost += (beside == old).view(np.int8) - (beside == new).view(np.int8)
            allowed = heat * random.standard_exponential(old.shape, np.float32)
            if field:
                allowed += np.float32(field) * ((new == 0).view(np.int8) - (old == 0).view(np.int8))
            spins[sites] = old + (new - old) * (cost <= allowed).view(np.int8)
        if sweep in times:
            largest = np.max([(spins == state).mean(axis=0) for state in range(states)], axis=0)
            measured.append((states * largest - 1) / (states - 1))
    return np.array(measured)
