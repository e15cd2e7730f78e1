"""Synthetic learners, whose seeds take time to generalise. They stand in for trained networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from fss.advice.scope import Design, SampleScope
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.data.time_cuts import HALF
from fss.data.training_record import TrainingRecord
from observables import grokking
from observables.settings import MAX_STEPS

SEEDS = 1_877
"""The budget of a learner's campaign. The small transformer got this many in two core-hours."""
ASKED = Design(
    {
        (p, f): 4
        for p in (17.0, 23.0, 29.0, 37.0, 47.0, 59.0)
        for f in (0.2, 0.32, 0.44, 0.56, 0.68)
    },
    {17.0: 2_000},
)
"""The grid and the length of training with which the campaign begins."""
_GROK_ACCURACY = 0.98
_SHARED_LUCK = 0.5
"""The share of the variance of a seed's luck that it keeps from one fraction to the next."""


@dataclass(frozen=True)
class Learner:
    """A model of networks that generalise once they have enough data and enough time.

    Each seed has a threshold of its own, θ, which is logistic about `midpoint`. At a fraction f
    above it, the seed generalises after τ / (f / θ − 1) steps, where τ is about `time_scale`. So
    that time diverges at the threshold, and after T steps the threshold is θ (1 + τ / T).

    Attributes:
        name: What the calibration calls it.
        scatter: For a size, the range of the middle half of the θ, as a share of their midpoint.
        smoothness: For a size, the relative width of one seed's own rise of accuracy. That rise
            passes 98% at the seed's threshold.
        is_sharp: Whether the rise of the mean accuracy keeps narrowing.
        location: Whether the midpoints tend to a limit above zero.
    """

    name: str
    scatter: Callable[[float], float]
    smoothness: Callable[[float], float]
    is_sharp: bool
    location: Literal["fixed", "moving"] = "moving"

    def grid(self, design: Design, key: int, is_campaign: bool) -> Grid:
        """Train a design. With the same `key`, a larger or longer design has the same seeds."""
        cells = [self._cell(*x, n, design.steps_at(x[0]), key) for x, n in design.seeds.items()]
        seeds = pd.DataFrame({name: np.hstack([x[name] for x in cells]) for name in cells[0]})
        seeds["phase"] = np.where(
            seeds["grok_step"].notna(), grokking.GROKKING, grokking.MEMORISATION_ONLY
        )
        record = TrainingRecord(
            *(self.name, "", "add", 1.0, "", seeds, "test_accuracy"),
            has_outcomes=True,
            settings={"data.split": "per-seed", MAX_STEPS: max(design.steps.values())},
            complete=True,
            by_size={MAX_STEPS: design.steps},
        )
        rows = seeds[["p", "fraction", "seed", "test_accuracy"]]
        rows = rows.set_axis(["size", "control", "seed", "value"], axis=1)
        return Grid(self.name, rows, Columns("p", "f"), record, is_campaign)

    def _cell(self, p: float, f: float, count: int, steps: int, key: int) -> dict[str, np.ndarray]:
        """Return one condition's columns of the seed table."""
        of_seed = np.random.default_rng([key, int(p)]).normal(size=count)
        of_cell = np.random.default_rng([key, int(p), round(f * 1e9)]).normal(size=(count, 3)).T
        luck = _SHARED_LUCK**0.5 * of_seed + (1 - _SHARED_LUCK) ** 0.5 * of_cell[0]
        offset = self.scatter(p) * special.logit(special.ndtr(luck)) / np.log(9)
        excess = f / (midpoint(p) * np.maximum(0.1, 1 + offset)) - 1
        tau = time_scale(p) * np.exp(0.3 * of_cell[1])
        grok_step = np.where(excess * steps >= tau, np.ceil(tau / np.abs(excess)), np.nan)

        def accuracy(after: float) -> np.ndarray:
            """A network that has only memorised scores f. It is tested on p² / 2 examples."""
            lead = np.log((1 + excess) / (1 + tau / after)) / self.smoothness(p)
            rise = special.expit(special.logit(_GROK_ACCURACY) + np.log(9) * lead)
            mean = f + (1 - f) * rise
            return (mean + of_cell[2] * np.sqrt(2 * mean * (1 - mean)) / p).clip(0, 1)

        return {
            "p": np.full(count, p),
            "fraction": np.full(count, f),
            "seed": np.arange(count),
            "grok_step": grok_step,
            "steps": np.fmin(grok_step, steps),
            "test_accuracy": accuracy(steps),
            HALF.column("test_accuracy"): accuracy(HALF.share * steps),
        }


class LearnerScope(SampleScope):
    """The scope of a learner's campaign, whose budget counts seeds however long they train."""

    def __init__(self) -> None:
        super().__init__(ASKED)

    def limits(self, size: float) -> tuple[float, float]:
        return 0.02, 0.95

    def price(self, before: Design, after: Design) -> float:
        return after.total - before.total


def midpoint(p: float) -> float:
    """Return the threshold of endless training: 0.454 at p = 17, and 0.183 at p = 59."""
    return 0.454 * (p / 17) ** -0.73


def time_scale(p: float) -> float:
    return 25 * p


def true_shift(p: float, steps: int) -> float:
    """Return how far the threshold moves in the second half of training, as a share of it."""
    return time_scale(p) / (steps + time_scale(p))


def _width(first: float, power: float, p: float, knee: float = np.inf) -> float:
    """Return a width that is `first` at p = 17, and follows a power of p up to the size `knee`."""
    return first * (min(p, knee) / 17) ** power


_JUMP, _ALIKE = partial(_width, 0.002, -1), partial(_width, 0.03, -1)
LEARNERS = (
    Learner("Learner that jumps, sharp", partial(_width, 0.128, -0.42), _JUMP, True),
    Learner("Learner that jumps, very sharp", partial(_width, 0.15, -1.2), _JUMP, True),
    Learner("Learner that jumps, coarse", partial(_width, 0.1, 0), _JUMP, False),
    Learner("Learner that jumps, levels off", partial(_width, 0.15, -0.8, knee=29), _JUMP, False),
    Learner("Smooth learner, sharp", _ALIKE, partial(_width, 0.128, -0.42), True),
    Learner("Smooth learner, coarse", _ALIKE, partial(_width, 0.1, 0), False),
)
