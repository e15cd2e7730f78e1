"""Findings: what a test or a warning found, as a kind and its numbers.

A finding's class is its kind. It holds no sentence: `fss.report.sentences` has one for each class.
An `Estimate` is None where the data cannot give it.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from fss.data.time_cuts import TimeCut
from fss.stats.resampled import Estimate


class Finding:
    """The base of all findings."""


class Flag(Finding):
    """A warning that goes with the audit's verdict."""

    name: ClassVar[str]
    """Its public name, which docs/verdict.md explains."""


def by_name(*flags: Flag | None) -> dict[str, Flag]:
    """Return these flags under their names, in the same order and without any None."""
    return {flag.name: flag for flag in flags if flag}


# Why a rule set cannot run.


@dataclass(frozen=True)
class TooFew(Finding):
    """There are too few sizes, controls at some size, or seeds in some cell."""

    what: Literal["sizes", "controls", "seeds"]
    count: int
    needed: int


@dataclass(frozen=True)
class TooFewIndependent(Finding):
    """A cell has too few seeds for the audit, or too few blocks if its samples are correlated."""

    count: int
    needed: int
    in_blocks: bool


@dataclass(frozen=True)
class OnlyYesOrNo(Finding):
    """Every value is 0 or 1, so the variance follows from the mean and cannot grow with size."""


# The paper's tests.


@dataclass(frozen=True)
class SlopeTrend(Finding):
    """How much the mean's steepest slope changes per unit of size."""

    change: Estimate | None


@dataclass(frozen=True)
class BinderCrossings(Finding):
    """How often the sizes' Binder curves cross, and how the crossings drift with inverse size."""

    pairs: int
    on_dominant_branch: int
    in_all: float
    drift: Estimate | None


@dataclass(frozen=True)
class PeakFits(Finding):
    """The exponent of the susceptibility's peak, and its power law's lead over saturation."""

    gamma_over_nu: Estimate | None
    delta_aic: Estimate | None


@dataclass(frozen=True)
class BinderMinimum(Finding):
    """The least Binder cumulant at infinite size, and whether the seeds form two groups."""

    limit: Estimate | None
    is_bimodal: bool


# The audit's tests.


@dataclass(frozen=True)
class Steepening(Finding):
    """The power of size in the mean's steepest slope, over all sizes and over their upper half."""

    is_significant: bool
    goes_on: bool
    exponent: Estimate | None
    upper_exponent: Estimate | None


@dataclass(frozen=True)
class FlankPhases(Finding):
    """Which phases the two flanks of the variance's peak behave as, and whether they meet at it."""

    has_ordered: bool
    has_disordered: bool
    coexist: bool


@dataclass(frozen=True)
class PeakOverlap(Finding):
    """The controls that every size's peak covers, and whether the peak outruns its narrowing."""

    overlaps: bool
    start: float
    end: float
    runs_away: bool


@dataclass(frozen=True)
class PeakPlace(Finding):
    """Whether the variance has a clear peak inside the grid, in the upper half of the sizes."""

    is_inside: bool


@dataclass(frozen=True)
class PeakGrowth(Finding):
    """The power of size in the peak's height, over all sizes and over their upper half."""

    grows: bool
    exponent: Estimate | None
    upper_exponent: Estimate | None
    times_volume: bool


@dataclass(frozen=True)
class PeakModel(Finding):
    """Which function of size describes the peak's height."""

    best: Literal["power", "constant", "saturating"]
    times_volume: bool


@dataclass(frozen=True)
class Coexistence(Finding):
    """Whether the samples split into two groups as size grows, or their distribution narrows."""

    dip_p_value: float
    dip_deepens: bool
    modes_stay_apart: bool
    span_exponent: Estimate | None


@dataclass(frozen=True)
class Settled(Finding):
    """The boundary did not move significantly in the second half of training."""


@dataclass(frozen=True)
class ThresholdMoved(Finding):
    """The threshold moved by this share of its midpoint in the second half of training."""

    share: float


@dataclass(frozen=True)
class MidpointMoved(Finding):
    """The control at which a column is halfway up has changed since an earlier time."""

    column: str
    change: float
    since: TimeCut


# Flags on the experiment's validity.


@dataclass(frozen=True)
class NotFitted(Flag):
    """In some conditions, half or more of the networks never fitted their training set."""

    name = "not_fitted"
    conditions: int
    total: int
    sizes: tuple[float, ...]


@dataclass(frozen=True)
class UnfittedSeeds(Flag):
    """Some seeds never fitted their training set, in conditions where most did."""

    name = "unfitted_seeds"
    count: int


class ValueMissesGrokking(Flag):
    """The judged value says nothing about generalisation. The subclass says why."""

    name = "value_misses_grokking"


@dataclass(frozen=True)
class SameOutcome(ValueMissesGrokking):
    """Either every seed generalises, or none does."""

    all_generalise: bool


@dataclass(frozen=True)
class LowContrast(ValueMissesGrokking):
    """Seeds that generalise differ from the rest by only this many standard deviations."""

    contrast: float


@dataclass(frozen=True)
class UndersizedProbe(Flag):
    """HTC is left out, because some probe had only this many examples at this width."""

    name = "undersized_probe"
    examples: int
    width: int


@dataclass(frozen=True)
class SharedSplit(Flag):
    name = "shared_split"


@dataclass(frozen=True)
class CensoredSeeds(Flag):
    """The judged value is a step, which some seeds had not reached after `max_steps`."""

    name = "censored_seeds"
    count: int
    max_steps: float


@dataclass(frozen=True)
class CensoredTimes(Flag):
    """Some values are times with no known end. The fields are those of `Censoring`."""

    name = "censored_times"
    count: int
    as_outcomes: bool


# Flags on training time.


@dataclass(frozen=True)
class BoundaryMoves(Flag):
    name = "boundary_moves"
    moves: tuple[ThresholdMoved | MidpointMoved, ...]


@dataclass(frozen=True)
class TailsNotStationary(Flag):
    """A column was still changing at the end of training, in this many conditions."""

    name = "tails_not_stationary"
    column: str
    conditions: int


# Flags on the grid and its samples.


@dataclass(frozen=True)
class MeanThroughZero(Flag):
    name = "mean_through_zero"


@dataclass(frozen=True)
class CorrelatedSamples(Flag):
    name = "correlated_samples"
    correlation_time: float


@dataclass(frozen=True)
class CellsLeftOut(Flag):
    name = "cells_left_out"
    count: int
    seeds_needed: int
    controls_needed: int


@dataclass(frozen=True)
class ThinSizes(Flag):
    """The audit's verdict rests on the other sizes, because these have far fewer samples."""

    name = "thin_sizes"
    sizes: tuple[float, ...]


@dataclass(frozen=True)
class CoarseGrid(Flag):
    name = "coarse_grid"


@dataclass(frozen=True)
class PeakAtEdge(Flag):
    name = "peak_at_edge"


@dataclass(frozen=True)
class VarianceFalls(Flag):
    """The variance's peak falls with size, as it would if the value were a volume average."""

    name = "variance_falls"
    may_need_dimension: bool = False


@dataclass(frozen=True)
class DivergedSeeds(Flag):
    name = "diverged_seeds"
    count: int


@dataclass(frozen=True)
class FailedStarts(Flag):
    """The first stage of this many generalised starts did not generalise."""

    name = "failed_starts"
    count: int


@dataclass(frozen=True)
class Incomplete(Flag):
    name = "incomplete"


# What an exploratory exponent rests on, or why there is none.


@dataclass(frozen=True)
class NoCollapse(Finding):
    """The data collapse could not be fitted. `message` is that of the fit's error."""

    message: str


@dataclass(frozen=True)
class UnreliableCollapse(Finding):
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class FromCollapse(Finding):
    points_kept: int
    points: int
    smallest_size: float


@dataclass(frozen=True)
class NoCrossing(Finding):
    """The Binder curves do not cross, so there is no f_c to measure at."""


@dataclass(frozen=True)
class FromExtremeSizes(Finding):
    """The estimate compares the extreme sizes. Pairs of neighbouring sizes give this range."""

    least: float
    greatest: float


@dataclass(frozen=True)
class FromPowerLaw(Finding):
    """The estimate is the exponent of a power law through all sizes."""


@dataclass(frozen=True)
class Hyperscaling(Finding):
    """The estimate should equal this power of size in the susceptibility's definition."""

    dimension: float


@dataclass(frozen=True)
class CorrectionFit(Finding):
    """Whether the interval of the correction exponent ω lies inside the range searched."""

    is_determined: bool
    searched: tuple[float, float]


@dataclass(frozen=True)
class TooNarrowForCorrection(Finding):
    """The sizes are too few, or span too small a factor, to determine ω."""

    sizes: int
    span: float
