"""Systems whose truth is known and that can be sampled exactly, for measuring error rates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from fss.stats.samples import Samples
from fss.verdict.conclusions import Order

Sampler = Callable[[np.random.Generator, int, float, int], np.ndarray]


@dataclass(frozen=True)
class System:
    name: str
    sampler: Sampler
    sizes: tuple[int, ...]
    controls: np.ndarray
    dimension: float | None
    order: Order | None = None
    """None where there is no transition."""
    critical: float | None = None

    def sample(self, random: np.random.Generator, count: int) -> Samples:
        size, control, seed = np.meshgrid(self.sizes, self.controls, range(count), indexing="ij")
        cells = [
            self.sampler(random, n, float(x), count) for n in self.sizes for x in self.controls
        ]
        return Samples.from_columns(size.ravel(), control.ravel(), seed.ravel(), np.ravel(cells))


def _draw(random: np.random.Generator, law: tuple[np.ndarray, np.ndarray], n: int) -> np.ndarray:
    values, cumulative = law
    return values[np.searchsorted(cumulative, random.random(n) * cumulative[-1])]


def _law(values: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and their cumulative weights."""
    distinct, index = np.unique(values, return_inverse=True)
    return distinct, np.bincount(index, special.softmax(log_weights)).cumsum()


@cache
def _curie_weiss_law(n: int, temperature: float, field: float) -> tuple[np.ndarray, np.ndarray]:
    up = np.arange(n + 1)
    m = (2 * up - n) / n
    entropy = -special.gammaln(up + 1) - special.gammaln(n - up + 1)
    return _law(np.abs(m), entropy + n * (m * m / 2 + field * m) / temperature)


def curie_weiss(
    random: np.random.Generator, n: int, temperature: float, count: int, field: float = 0
) -> np.ndarray:
    """|m| of n fully connected Ising spins. Without a field, T_c = 1."""
    return _draw(random, _curie_weiss_law(n, temperature, field), count)


@cache
def _potts_law(n: int, coupling: float) -> tuple[np.ndarray, np.ndarray]:
    first, both = np.triu_indices(n + 1)
    counts = np.array([first, both - first, n - both])
    log_weights = coupling * (counts**2).sum(axis=0) / (2 * n)
    log_weights -= special.gammaln(np.arange(n + 1) + 1)[counts].sum(axis=0)
    return _law((3 * counts.max(axis=0) / n - 1) / 2, log_weights)


def potts(random: np.random.Generator, n: int, coupling: float, count: int) -> np.ndarray:
    """The majority's excess among n fully connected three-state spins. It jumps at 4 ln 2."""
    return _draw(random, _potts_law(n, coupling), count)


@cache
def _chain_law(n: int, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    flip = special.expit(-2 / temperature)
    # The chance of each count of up spins, for chains that end up and that end down.
    up, down = np.eye(n + 1)[[1, 0]] / 2
    for _ in range(n - 1):
        up, down = np.roll(up * (1 - flip) + down * flip, 1), up * flip + down * (1 - flip)
    return np.abs(2 * np.arange(n + 1) - n) / n, (up + down).cumsum()


def ising_chain(random: np.random.Generator, n: int, temperature: float, count: int) -> np.ndarray:
    """|m| of an open chain of n spins, which orders at no temperature above 0."""
    return _draw(random, _chain_law(n, temperature), count)


def look_alike(
    noise: Callable[[int], float], random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """Gaussian samples about one smooth step through zero, noisiest in its middle."""
    x = (f - 0.39) / 0.08
    return random.normal(np.tanh(x), noise(p) * (1 + np.exp(-x * x)), count)


def levelling(
    scale: float, random: np.random.Generator, p: int, f: float, count: int
) -> np.ndarray:
    """A step that sharpens and grows noisier with p, like a transition, up to about `scale`."""
    reach = scale * -np.expm1(-p / scale)
    x = (f - 0.39) * reach / 5
    return random.normal(np.tanh(x), 0.05 + 0.03 * reach**0.5 * np.exp(-x * x), count)


_SPINS = (64, 128, 256, 512, 1024, 2048)
_TEMPERATURES = np.linspace(0.71, 1.31, 16)
_PRIMES = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)
_FRACTIONS = np.linspace(0.15, 0.6, 10)
_NOISES: dict[str, Callable[[int], float]] = {
    "constant": lambda p: 0.15,
    "shrinking": lambda p: 0.15 * (100 / p) ** 0.5,
    "growing": lambda p: 0.15 * (p / 100) ** 0.5,
    "saturating": lambda p: 0.2 * (p**2 / (p**2 + 200**2)) ** 0.5,
}

SYSTEMS = (
    System("Curie–Weiss", curie_weiss, _SPINS, _TEMPERATURES, 1, "continuous", 1.0),
    System(
        "Three-state Potts",
        potts,
        (100, 200, 400, 800, 1600),
        np.linspace(2.65, 2.89, 25),
        1,
        "first-order",
        4 * np.log(2),
    ),
    System("Curie–Weiss, field 0.05", partial(curie_weiss, field=0.05), _SPINS, _TEMPERATURES, 1),
    System("Curie–Weiss, field 0.01", partial(curie_weiss, field=0.01), _SPINS, _TEMPERATURES, 1),
    System("Ising chain", ising_chain, (16, 32, 64, 128, 256, 512), np.linspace(0.2, 1.4, 13), 1),
    *(
        System(
            f"Look-alike, {name} noise",
            partial(look_alike, noise),
            _PRIMES,
            _FRACTIONS,
            None,
        )
        for name, noise in _NOISES.items()
    ),
    System("Look-alike, sharpens to p = 40", partial(levelling, 40), _PRIMES, _FRACTIONS, None),
)
