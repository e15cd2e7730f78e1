"""A study: one observable's samples with their curves and resamples, ready for the tests."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import stats

from fss.stats import autocorrelation
from fss.stats.bootstrap import Bootstrap
from fss.stats.curves import Curve, measure_curve
from fss.stats.pooling import Pooled, pool
from fss.stats.resampled import Resampled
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
    """One observable's samples, with the resamples and the rules that all its tests share."""

    samples: Samples
    curves: list[Curve]
    """A curve for each size, smallest first, of the cells that have enough samples to test."""
    bootstrap: Bootstrap
    dimension: float | None
    """The susceptibility is size^dimension × variance or, if this is None, seeds × variance."""
    rules: Rules

    def with_samples(self, samples: Samples) -> "Study":
        """Return the study of another observable of the same seeds, in the same resamples."""
        usable = samples.having(FEWEST_SEEDS, FEWEST_CONTROLS)
        curves = [measure_curve(series, self.bootstrap) for series in usable.series]
        return Study(samples, curves, self.bootstrap, self.dimension, self.rules)

    def without(self, sizes: Collection[float]) -> "Study":
        """Return the study of the other sizes.

        Independent samples keep their resamples. A Markov chain gets as many new ones, because the
        length of its blocks follows the shortest cell.
        """
        kept = [series for series in self.samples.series if series.size not in sizes]
        samples = Samples(kept, self.samples.seeds)
        bootstrap = self.bootstrap
        if bootstrap.correlation_time > 1:
            usable = samples.having(FEWEST_SEEDS, FEWEST_CONTROLS)
            bootstrap = Bootstrap(usable, bootstrap.resamples, autocorrelation.longest_time(usable))
        return Study(samples, [], bootstrap, self.dimension, self.rules).with_samples(samples)

    def susceptibility(self, curve: Curve) -> Resampled:
        """Return size^dimension × variance or, with no dimension, the paper's seeds × variance.

        All cells share one number of seeds, their median. With each cell's own, the peak would show
        where the seeds were spent.
        """
        multiplier = self._seeds if self.dimension is None else curve.size**self.dimension
        return curve.variance * multiplier

    @cached_property
    def _seeds(self) -> float:
        curves = self.curves or self.every_curve
        return float(np.median(np.concatenate([curve.counts for curve in curves])))

    @property
    def sizes(self) -> np.ndarray:
        return np.array([curve.size for curve in self.curves])

    @property
    def largest(self) -> Curve:
        return self.curves[-1]

    @cached_property
    def pooled(self) -> list[Pooled]:
        return [pool(curve) for curve in self.curves]

    @cached_property
    def every_curve(self) -> list[Curve]:
        """The curves of all samples, including the cells that have too few to test."""
        if not self.left_out:
            return self.curves
        return [measure_curve(series, self.bootstrap) for series in self.samples.series]

    @property
    def upper(self) -> slice:
        """The larger half of the sizes, with the middle one."""
        return slice((len(self.curves) - 1) // 2, None)

    @property
    def left_out(self) -> int:
        """The number of cells that `curves` leaves out."""
        return len(list(self.samples.cells)) - sum(len(curve.controls) for curve in self.curves)

    @property
    def is_yes_or_no(self) -> bool:
        """Whether there are samples, and each is 0 or 1."""
        cells = list(self.samples.cells)
        return bool(cells) and all(np.isin(cell.values, (0, 1)).all() for cell in cells)

    @cached_property
    def independent(self) -> int:
        """The number of independent samples to a cell, as `Bootstrap.independent` counts it.

        A size that is left out of the tests does not lower it.
        """
        return self.bootstrap.independent(self.samples.having(FEWEST_SEEDS, FEWEST_CONTROLS))

    def z_limit(self, tests: int = 1) -> float:
        """Return the z-score above which a one-sided test is significant.

        It is Student's quantile at 1 − alpha / tests (Bonferroni's correction), with one degree of
        freedom fewer than there are independent samples.
        """
        return _student_limit(self.rules.alpha / tests, max(1, self.independent - 1))

    def shortfall(self, sizes: int = FEWEST_PAPER_SIZES) -> dict[Remedy, str]:
        """Say what there is too little of, by remedy, or nothing if `sizes` sizes are usable."""
        if len(self.curves) >= sizes:
            return {}
        all_series = self.samples.series
        controls = min((len(series.controls) for series in all_series), default=FEWEST_CONTROLS)
        seeds = min((len(cell.values) for cell in self.samples.cells), default=FEWEST_SEEDS)
        lacking: dict[Remedy, str] = {}
        if len(all_series) < sizes:
            lacking["larger sizes"] = (
                f"too few sizes ({len(all_series)}; at least {sizes} are needed)"
            )
        if controls < FEWEST_CONTROLS:
            lacking["wider grid"] = (
                f"too few control values ({controls} at one size; at least {FEWEST_CONTROLS} are "
                "needed)"
            )
        if seeds < FEWEST_SEEDS:
            lacking["more seeds"] = (
                f"too few seeds ({seeds} in one cell; at least {FEWEST_SEEDS} are needed)"
            )
        return lacking


def prepare_study(
    samples: Samples, rules: Rules, dimension: float | None = None, independent: bool = False
) -> Study:
    """Draw the resamples, and compute each size's curve in them.

    `independent` says that the samples are known not to form a Markov chain, so their correlation
    time is not estimated. Raises UserError if `dimension` is outside its limits.
    """
    if dimension is not None and not 0 <= dimension <= MAX_DIMENSION:
        raise UserError(f"the dimension {dimension} is outside its limits, 0 to {MAX_DIMENSION}")
    usable = samples.having(FEWEST_SEEDS, FEWEST_CONTROLS)
    work = max(1, len(usable.series) * len(list(usable.cells)))
    resamples = min(rules.resamples, max(_FEWEST_RESAMPLES, int(_WORK_LIMIT / work)))
    correlation_time = 1 if independent else autocorrelation.longest_time(usable)
    bootstrap = Bootstrap(usable, resamples, correlation_time)
    return Study(samples, [], bootstrap, dimension, rules).with_samples(samples)


@cache
def _student_limit(significance_level: float, degrees_of_freedom: int) -> float:
    return float(stats.t.isf(significance_level, degrees_of_freedom))
