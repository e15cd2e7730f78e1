"""Yes-or-no questions of elementary probability, whose thresholds are known."""

import numpy as np


def has_every_coupon(random: np.random.Generator, n: int, draws: float, count: int) -> np.ndarray:
    return random.geometric(np.arange(1, n + 1) / n, (count, n)).sum(axis=1) <= draws


def shares_a_birthday(random: np.random.Generator, n: int, people: float, count: int) -> np.ndarray:
    return random.random(count) > np.prod(1 - np.arange(int(people)) / n)


def wins_vote(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    return random.binomial(n, p, count) > n / 2


def fills_every_row(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Whether each of n rows of n sites has an occupied one."""
    return random.binomial(n, p, (count, n)).min(axis=1) > 0


def has_three_in_a_row(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    heads = random.random((count, n)) < p
    return (heads[:, 2:] & heads[:, 1:-1] & heads[:, :-2]).sum(axis=1) > 0
