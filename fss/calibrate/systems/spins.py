"""Samplers of spin systems, which draw from exact distributions and need no Markov chain."""

import math
from functools import cache

import numpy as np
from scipy import special


def _draw(random: np.random.Generator, law: tuple[np.ndarray, np.ndarray], n: int) -> np.ndarray:
    values, cumulative = law
    return values[np.searchsorted(cumulative, random.random(n) * cumulative[-1])]


def _law(values: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a discrete distribution as its distinct values and their cumulative probabilities."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, special.softmax(log_weights)).cumsum()


def _magnetisations(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each magnetisation that n Ising spins can have, and its entropy less a constant."""
    up = np.arange(n + 1)
    entropy = -special.gammaln(up + 1) - special.gammaln(n - up + 1)
    return (2 * up - n) / n, entropy


@cache
def _curie_weiss_law(n: int, temperature: float, field: float) -> tuple[np.ndarray, np.ndarray]:
    m, entropy = _magnetisations(n)
    return _law(np.abs(m), entropy + n * (m * m / 2 + field * m) / temperature)


def curie_weiss(
    random: np.random.Generator, n: int, temperature: float, count: int, field: float = 0
) -> np.ndarray:
    """Sample |m| of n fully connected Ising spins. Without a field, T_c = 1."""
    return _draw(random, _curie_weiss_law(n, temperature, field), count)


@cache
def _potts_law(n: int, coupling: float) -> tuple[np.ndarray, np.ndarray]:
    first, both = np.triu_indices(n + 1)
    counts = np.array([first, both - first, n - both])
    log_weights = coupling * (counts**2).sum(axis=0) / (2 * n)
    log_weights -= special.gammaln(np.arange(n + 1) + 1)[counts].sum(axis=0)
    return _law((3 * counts.max(axis=0) / n - 1) / 2, log_weights)


def potts(random: np.random.Generator, n: int, coupling: float, count: int) -> np.ndarray:
    """Sample the majority's excess among n fully connected 3-state spins. It jumps at 4 ln 2."""
    return _draw(random, _potts_law(n, coupling), count)


@cache
def _chain_law(n: int, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    flip = special.expit(-2 / temperature)
    # The chance of each count of up spins, for chains that end up and that end down.
    up, down = np.eye(n + 1)[[1, 0]] / 2
    for _ in range(n - 1):
        to_up = up * (1 - flip) + down * flip
        down = up * flip + down * (1 - flip)
        up = np.roll(to_up, 1)
    return np.abs(2 * np.arange(n + 1) - n) / n, (up + down).cumsum()


def ising_chain(random: np.random.Generator, n: int, temperature: float, count: int) -> np.ndarray:
    """Sample |m| of an open chain of n spins, which orders at no temperature above 0."""
    return _draw(random, _chain_law(n, temperature), count)


@cache
def _helix_law(n: int, field: float) -> tuple[np.ndarray, np.ndarray]:
    junction = 0.01
    # The weight of each count of helical units, for chains that end in a helix and in a coil.
    helical, coiled = np.eye(n + 1)[[1, 0]] * [[np.exp(field)], [1]]
    for _ in range(n - 1):
        to_helix = np.roll(helical + junction * coiled, 1) * np.exp(field)
        to_coil = junction * helical + coiled
        total = np.sum([to_helix, to_coil])
        helical = to_helix / total
        coiled = to_coil / total
    return np.arange(n + 1) / n, (helical + coiled).cumsum()


def helix(random: np.random.Generator, n: int, field: float, count: int) -> np.ndarray:
    """Sample the helical share of a chain whose junctions of helix and coil have the weight 0.01.

    This is the model of Zimm and Bragg (1959). A short chain is all helix or all coil, as at a
    first-order transition. Past about 100 units it breaks into domains, and the jump is rounded.
    """
    return _draw(random, _helix_law(n, field), count)


@cache
def _spin_one_law(
    n: int, temperature: float, field: float, cost: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    up, both = np.triu_indices(n + 1)
    counts = np.array([up, both - up, n - both])
    m = (2 * up - both) / n
    entropy = -special.gammaln(np.arange(n + 1) + 1)[counts].sum(axis=0)
    return _law(np.abs(m), entropy + (n * (m * m / 2 + field * m) - cost * both) / temperature)


def spin_one(
    random: np.random.Generator, n: int, temperature: float, count: int, field: float = 0
) -> np.ndarray:
    """Sample |m| of n fully connected spins of −1, 0 or 1. Without a field, T_c = 2/3."""
    return _draw(random, _spin_one_law(n, temperature, field), count)


def blume_capel(random: np.random.Generator, n: int, cost: float, count: int) -> np.ndarray:
    """Sample |m| of `spin_one` at T = 0.2, if each spin of ±1 has a cost. It jumps at 0.4867."""
    return _draw(random, _spin_one_law(n, 0.2, 0, cost), count)


def grains(random: np.random.Generator, n: int, coupling: float, count: int) -> np.ndarray:
    """Sample the mean |m| of independent `three_spin` magnets, which share n spins.

    A grain holds about 60 spins at most, so the jump sharpens up to that size and no further.
    """
    number = math.ceil(n / 60)
    return three_spin(random, n // number, coupling, count * number).reshape(count, -1).mean(axis=1)


def three_spin(
    random: np.random.Generator, n: int, coupling: float, count: int, field: float = 0
) -> np.ndarray:
    """Sample |m| of n Ising spins coupled in all triples. Without a field, it jumps at 0.6721."""
    m, entropy = _magnetisations(n)
    return _draw(random, _law(np.abs(m), entropy + n * (coupling * m**3 + field * m)), count)


def four_spin(random: np.random.Generator, n: int, coupling: float, count: int) -> np.ndarray:
    """Sample |m| of n Ising spins coupled in all quadruples. It jumps at 0.6888."""
    m, entropy = _magnetisations(n)
    return _draw(random, _law(np.abs(m), entropy + n * coupling * m**4), count)


def rotors(random: np.random.Generator, n: int, temperature: float, count: int) -> np.ndarray:
    """Sample |m| of n fully connected planar rotors, with T_c = 1/2.

    It first draws the Hubbard–Stratonovich field, given which the rotors are independent.
    """
    fields = np.linspace(0, 2 / temperature, 4_000)[1:]
    log_bessel = np.log(special.i0e(fields)) + fields
    log_weights = np.log(fields) + n * (log_bessel - temperature * fields**2 / 2)
    drawn_fields = _draw(random, _law(fields, log_weights), count)
    angles = random.vonmises(0, drawn_fields[:, None], (count, n))
    return np.hypot(np.cos(angles).mean(axis=1), np.sin(angles).mean(axis=1))
