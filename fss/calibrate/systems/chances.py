"""Samplers of yes-or-no questions of elementary probability, whose thresholds are known."""

import numpy as np


def has_every_coupon(random: np.random.Generator, n: int, draws: float, count: int) -> np.ndarray:
    """Sample whether so many draws collect all n kinds of coupon: sharp, at n ln n."""
    return random.geometric(np.arange(1, n + 1) / n, (count, n)).sum(axis=1) <= draws


def shares_a_birthday(random: np.random.Generator, n: int, people: float, count: int) -> np.ndarray:
    """Sample whether two of the people share one of n birthdays: coarse, at a multiple of √n."""
    return random.random(count) > np.prod(1 - np.arange(int(people)) / n)


def wins_vote(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample whether most of n voters say yes, each with the chance p: sharp, at 1/2."""
    return random.binomial(n, p, count) > n / 2


def fills_every_row(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample whether each of n rows of n sites has an occupied one."""
    return random.binomial(n, p, (count, n)).min(axis=1) > 0


def has_three_in_a_row(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample whether n tosses, each heads with the chance p, have three heads in a row."""
    heads = random.random((count, n)) < p
    return (heads[:, 2:] & heads[:, 1:-1] & heads[:, :-2]).sum(axis=1) > 0


def wins_swayed_vote(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample a vote in which one common mood shifts every voter's chance, by about 0.07.

    It narrows while the voters' own noise is the larger, and then levels off.
    """
    return random.binomial(n, random.normal(p, 0.07, count).clip(0, 1)) > n / 2


def survives(random: np.random.Generator, n: int, children: float, count: int) -> np.ndarray:
    """Sample whether a family with so many children on average lasts n generations: coarse."""
    dies_out = 0.0
    for _ in range(n):
        dies_out = np.exp(children * (dies_out - 1))
    return random.random(count) > dies_out


def spans_the_space(random: np.random.Generator, n: int, vectors: float, count: int) -> np.ndarray:
    """Sample whether so many random vectors of n bits span all the others: sharp, just above n."""
    return random.random(count) < np.prod((1 - 2.0 ** (np.arange(n) - int(vectors))).clip(0))


def has_no_gap(random: np.random.Generator, n: int, arc: float, count: int) -> np.ndarray:
    """Sample whether n random arcs of this length cover a circle of length 1: sharp."""
    return random.dirichlet(np.ones(n), count).max(axis=1) < arc


def wins_from(
    start: float, random: np.random.Generator, n: int, p: float, count: int
) -> np.ndarray:
    """Sample whether a gambler reaches n coins before ruin, winning each bet with the chance p.

    A `start` below 1 is a share of n, which gives a sharp threshold. A fixed number of coins gives
    a coarse one.
    """
    odds = (1 - p) / p
    coins = start * n if start < 1 else start
    return random.random(count) < (1 - odds**coins) / (1 - odds**n)


def wins_led_vote(random: np.random.Generator, n: int, p: float, count: int) -> np.ndarray:
    """Sample a vote in which each voter copies one of 20 leaders: it narrows towards a floor."""
    return random.binomial(n, random.binomial(20, p, count) / 20) > n / 2


def exceeds_the_mean(
    most: float, random: np.random.Generator, n: int, mark: float, count: int
) -> np.ndarray:
    """Sample whether the mark exceeds the mean of n exponential readings, or of `most` if fewer."""
    return random.gamma(min(n, most), 1 / min(n, most), count) < mark


def exceeds_a_shifted_mean(
    random: np.random.Generator, n: int, mark: float, count: int
) -> np.ndarray:
    """Sample whether the mark exceeds the mean of n readings that share an error of about 0.2."""
    return random.gamma(n, 1 / n, count) + random.normal(0, 0.2, count) < mark


def outlasts_the_waits(
    most: float, random: np.random.Generator, n: int, time: float, count: int
) -> np.ndarray:
    """Sample whether n exponential waits, or `most` if fewer, all end within the time."""
    return random.random(count) < (-np.expm1(-time)) ** min(n, most)


def exceeds_all_readings(
    random: np.random.Generator, n: int, mark: float, count: int
) -> np.ndarray:
    """Sample whether the mark exceeds all of n Gaussian readings: sharp, near √(2 ln n)."""
    return random.standard_normal((count, n)).max(axis=1) < mark
