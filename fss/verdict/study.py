"""Samples made ready for the chain: resampled once, with their curves."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import stats

from fss.stats import autocorrelation
from fss.stats.bootstrap import Bootstrap
from fss.stats.curves import Curve
from fss.stats.pooling import Pooled
from fss.stats.samples import Samples
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from observables.support.errors import UserError

MAX_DIMENSION = 10
FEWEST_SEEDS = 4
FEWEST_CONTROLS = 3
FEWEST_PAPER_SIZES = 3
# Resamples × sizes × cells. Past this, resamples are given up to bound time and memory.
_WORK_LIMIT = 1e8
_FEWEST_RESAMPLES = 100


@dataclass(frozen=True)
class Study:
    samples: Samples
    curves: list[Curve]
    """Of the cells and sizes that have enough samples for the chain."""
    bootstrap: Bootstrap
    dimension: float | None
    rules: Rules

    @classmethod
    def of(
        cls,
        samples: Samples,
        rules: Rules,
        dimension: float | None = None,
        independent: bool = False,
    ) -> "Study":
        """`independent` says that the samples are known not to form a Markov chain."""
        if dimension is not None and not 0 <= dimension <= MAX_DIMENSION:
            raise UserError(
                f"the dimension {dimension} is outside its limits, 0 to {MAX_DIMENSION}"
            )
        usable = samples.having(FEWEST_SEEDS, FEWEST_CONTROLS)
        work = max(1, len(usable.series) * len(list(usable.cells)))
        resamples = min(rules.resamples, max(_FEWEST_RESAMPLES, int(_WORK_LIMIT / work)))
        time = 1 if independent else autocorrelation.longest_time(usable)
        without_curves = cls(samples, [], Bootstrap(usable, resamples, time), dimension, rules)
        return without_curves.of_other(samples)

    def of_other(self, samples: Samples) -> "Study":
        """Another observable of the same seeds, in the same resamples."""
        usable = samples.having(FEWEST_SEEDS, FEWEST_CONTROLS)
        curves = [Curve.of(series, self.bootstrap) for series in usable.series]
        return Study(samples, curves, self.bootstrap, self.dimension, self.rules)

    @property
    def sizes(self) -> np.ndarray:
        return np.array([curve.size for curve in self.curves])

    @property
    def largest(self) -> Curve:
        return self.curves[-1]

    @cached_property
    def pooled(self) -> list[Pooled]:
        return [Pooled.of(curve) for curve in self.curves]

    @cached_property
    def every_curve(self) -> list[Curve]:
        """Of all the samples, those too few for the chain included."""
        if not self.left_out:
            return self.curves
        return [Curve.of(series, self.bootstrap) for series in self.samples.series]

    @property
    def upper(self) -> slice:
        """The larger half of the sizes, with the middle one."""
        return slice((len(self.curves) - 1) // 2, None)

    @property
    def left_out(self) -> int:
        return len(list(self.samples.cells)) - sum(len(curve.controls) for curve in self.curves)

    @cached_property
    def independent(self) -> int:
        """As `Bootstrap.independent`. A size that is left out of the chain does not lower it."""
        return self.bootstrap.independent(self.samples.having(FEWEST_SEEDS, FEWEST_CONTROLS))

    def z_limit(self, tests: int = 1) -> float:
        """The one-sided Student limit for a z-score, with Bonferroni's correction."""
        return _student_limit(self.rules.alpha / tests, max(1, self.independent - 1))

    def shortfall(self, sizes: int = FEWEST_PAPER_SIZES) -> dict[Remedy, str]:
        """What there is too little of, by remedy. Empty if the chain can run."""
        if len(self.curves) >= sizes:
            return {}
        series = self.samples.series
        lacks: dict[Remedy, str] = {}
        if len(series) < sizes:
            lacks["larger sizes"] = f"too few sizes ({len(series)}; at least {sizes} are needed)"
        controls = min((len(each.controls) for each in series), default=FEWEST_CONTROLS)
        if controls < FEWEST_CONTROLS:
            lacks["wider grid"] = (
                f"too few control values ({controls} at one size; at least {FEWEST_CONTROLS} are "
                "needed)"
            )
        seeds = min((len(cell.values) for cell in self.samples.cells), default=FEWEST_SEEDS)
        if seeds < FEWEST_SEEDS:
            lacks["more seeds"] = (
                f"too few seeds ({seeds} in one cell; at least {FEWEST_SEEDS} are needed)"
            )
        return lacks


@cache
def _student_limit(chance: float, freedom: int) -> float:
    return float(stats.t.isf(chance, freedom))
