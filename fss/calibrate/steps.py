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
