"""The calibration of `fss.collapse`: how often it is reliable, and how often it is then right."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fss.calibrate import chances, networks, spins
from fss.calibrate.error_rates import stream
from fss.calibrate.system import Sampled
from fss.report.formats import Table
from fss.scaling import search
from fss.scaling.points import Points
from fss.verdict.rules import Rules
from observables.support import cores


@dataclass(frozen=True)
class Scaling(Sampled):
    """A system whose scaling exponents are known."""

    truth: tuple[float, float, float] | None
    """The critical point, 1/ν and β/ν of its mean, or None for a crossover."""

    def points(self, random: np.random.Generator, count: int) -> Points:
        """Draw `count` samples in each cell, and return their means and standard errors."""
        rows = [
            (each.size, control, cell.values.mean(), cell.values.std(ddof=1) / count**0.5)
            for each in self.sample(random, count).series
            for control, cell in zip(each.controls, each.cells, strict=True)
        ]
        return Points(*np.transpose(rows))


@dataclass(frozen=True)
class CollapseRates:
    """The results of many collapses of one system, with `samples` in each cell."""

    system: str
    samples: int
    reliable: float
    """The share of replicates whose collapse is called reliable."""
    covers: list[float] | None
    """For each parameter, the share of the reliable intervals that hold the truth."""


def _made_up(
    shape: Callable[[np.ndarray], np.ndarray],
    omega: float,
    random: np.random.Generator,
    size: int,
    control: float,
    count: int,
) -> np.ndarray:
    """Sample a scaling form with Gaussian noise, and corrections of a tenth at size 8.

    Its critical point is 2, with 1/ν = 1.1 and β/ν = 0.3.
    """
    x, fading = (control - 2) * size**1.1 / 4, (size / 8) ** -omega
    mean = shape(x) * (1 + 0.1 * fading * np.cos(np.tanh(x) + 0.5)) + 0.03 * fading
    return size**-0.3 * random.normal(mean, 0.1, count)


def _step(x: np.ndarray) -> np.ndarray:
    return 1.2 - np.tanh(x)


def _peak(x: np.ndarray) -> np.ndarray:
    return 2 / (1 + (x - 0.3) ** 2)


def _levelling(random: np.random.Generator, size: int, control: float, count: int) -> np.ndarray:
    """Sample a sigmoid that sharpens only up to a size of about 20."""
    return random.normal(_step((control - 2) * -np.expm1(-size / 20) * 6), 0.1, count)


_SIDES, _SPINS = (8, 12, 16, 24, 32, 48), (64, 128, 256, 512, 1024, 2048)
_AROUND_TWO, _TEMPERATURES = np.linspace(1.6, 2.4, 33), np.linspace(0.6, 1.4, 33)
_OCCUPATIONS = np.linspace(0.45, 0.73, 21)

SYSTEMS = (
    Scaling("A step, ω = 1", partial(_made_up, _step, 1), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("A step, ω = 0.5", partial(_made_up, _step, 0.5), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("A peak, ω = 1.5", partial(_made_up, _peak, 1.5), _SIDES, _AROUND_TWO, (2, 1.1, 0.3)),
    Scaling("Curie–Weiss", spins.curie_weiss, _SPINS, _TEMPERATURES, (1, 0.5, 0.25)),
    Scaling(
        "Square-lattice percolation",
        networks.largest_cluster,
        _SIDES,
        _OCCUPATIONS,
        (0.592746, 0.75, 5 / 48),
    ),
    Scaling(
        "Spanning of a square lattice", networks.spans, _SIDES, _OCCUPATIONS, (0.592746, 0.75, 0)
    ),
    Scaling(
        "A majority of votes",
        chances.wins_vote,
        (11, 25, 61, 151, 401),
        np.linspace(0.25, 0.75, 41),
        (0.5, 0.5, 0),
    ),
    Scaling(
        "Curie–Weiss, field 0.05",
        partial(spins.curie_weiss, field=0.05),
        _SPINS,
        _TEMPERATURES,
        None,
    ),
    Scaling(
        "Curie–Weiss, field 0.01",
        partial(spins.curie_weiss, field=0.01),
        _SPINS,
        _TEMPERATURES,
        None,
    ),
    Scaling(
        "Ising chain", spins.ising_chain, (16, 32, 64, 128, 256), np.linspace(0.2, 1.4, 25), None
    ),
    Scaling("A step that stops sharpening", _levelling, (8, 16, 32, 64, 128), _AROUND_TWO, None),
)


def measure(
    systems: Sequence[Sampled], replicates: int, counts: list[int], seed: int, rules: Rules
) -> Iterator[CollapseRates]:
    """Yield the rates for each system and count. `rules` is unused, since a collapse has none."""
    for system in systems:
        assert isinstance(system, Scaling)
        for count in counts:
            arguments = [(system, count, seed, number) for number in range(replicates)]
            reliable = [each for each in cores.map_over(replicate, arguments) if each.reliable]
            covers = None
            if system.truth and reliable:
                holds = [np.abs(x.parameters - system.truth) <= 1.96 * x.errors for x in reliable]
                covers = np.mean(holds, axis=0).tolist()
            yield CollapseRates(system.name, count, len(reliable) / replicates, covers)


def replicate(system: Scaling, count: int, seed: int, number: int) -> search.CollapseFit:
    return search.collapse(system.points(stream(system, seed, count, number), count), {})


def as_tables(rates: list[CollapseRates]) -> list[Table]:
    header = ["System", "Samples", "Reliable", "Holds the critical point", "Holds 1/ν", "Holds β/ν"]
    rows = []
    for each in rates:
        covers = [f"{share:.0%}" for share in each.covers] if each.covers else [""] * 3
        rows.append([each.system, str(each.samples), f"{each.reliable:.0%}", *covers])
    return [Table("calibration-collapses", header, rows)]
