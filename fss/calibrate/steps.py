"""Samplers of made-up sigmoid curves that have no transition, although they look like one."""

from collections.abc import Callable

import numpy as np
from scipy import special


def look_alike(
    noise: Callable[[int], float], random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample Gaussian noise about a tanh that is the same at every size, noisiest in its middle."""
    x = (f - 0.39) / 0.08
    return random.normal(np.tanh(x), noise(p) * (1 + np.exp(-x * x)), count)


def power_noise(power: float, p: int) -> float:
    return 0.15 * (p / 100) ** power


def saturating_noise(p: int) -> float:
    return 0.2 * (p**2 / (p**2 + 200**2)) ** 0.5


def levelling(
    scale: float, random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample a tanh that grows sharper and noisier with p, like a transition, up to `scale`."""
    reach = scale * -np.expm1(-p / scale)
    x = (f - 0.39) * reach / 5
    return random.normal(np.tanh(x), 0.05 + 0.03 * reach**0.5 * np.exp(-x * x), count)


def smooth_step(random: np.random.Generator, p: int, f: float, count: int) -> np.ndarray:
    """Sample yes or no, with a logistic chance that is the same at every size."""
    return random.random(count) < special.expit((f - 0.39) / 0.04)


def sliding_step(random: np.random.Generator, p: int, f: float, count: int) -> np.ndarray:
    """Sample yes or no, with a midpoint and a width that both fall as 1 / √p."""
    return smooth_step(random, p, f * (p / 100) ** 0.5, count)


def narrowing_step(
    width: Callable[[int], float], random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample yes or no, with a logistic chance about 0.39 whose quartiles are `width(p)` apart."""
    return random.random(count) < special.expit(np.log(9) * (f - 0.39) / width(p))


def power_width(first: float, power: float, knee: float, p: int) -> float:
    """Return a width that is `first` at p = 20, and follows a power of p up to the size `knee`."""
    return first * (min(p, knee) / 20) ** power


def power_step(
    power: float, random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample yes or no, with a midpoint that is a power of p, and a relative width of 1 / √p."""
    return random.random(count) < special.expit(np.log(9) * (f / p**power - 1) * p**0.5)


def smooth_accuracy(
    power: float, has_plateau: bool, random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample held-out accuracies that all follow one smooth curve, on p² / 5 examples.

    The curve's relative width goes as p to this power. The seeds' own scatter falls as 1 / p, so
    the share that passes a fixed mark sharpens even where the curve does not. With a plateau, a
    network that has only memorised scores f.
    """
    place = f / accuracy_midpoint(p) - 1 + random.normal(0, 0.3 / p, count)
    rise = special.expit(np.log(9) * place / (0.12 * (p / 20) ** power))
    examples = p * p // 5
    return random.binomial(examples, rise + has_plateau * f * (1 - rise)) / examples


def jumping_accuracy(
    power: float, random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Sample held-out accuracies that are either near f or near 1, as a transformer's are."""
    chance = special.expit(np.log(9) * (f / accuracy_midpoint(p) - 1) / (0.12 * (p / 20) ** power))
    examples = p * p // 5
    return random.binomial(examples, np.where(random.random(count) < chance, 0.999, f)) / examples


def accuracy_midpoint(p: int) -> float:
    return 3 * p**-0.7
