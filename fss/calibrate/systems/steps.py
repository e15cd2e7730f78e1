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
