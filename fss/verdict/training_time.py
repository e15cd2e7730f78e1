"""The tests of training time, which ask whether a longer run would move the boundary."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from fss.data.time_cuts import HALF, TimeCut
from fss.data.training_record import TrainingRecord
from fss.stats.curves import grid_step
from fss.stats.resampled import Resampled, stack
from fss.verdict.audit.checks import Check, never
from fss.verdict.conclusions import Flags
from fss.verdict.study import Study
from fss.verdict.threshold.surface import Surface
from observables.support.amounts import counted

_THIN = 3
"""A size is thin if its shift has this many times the standard error of a typical size's."""


def boundary(study: Study) -> Resampled:
    """Return the control at which the mean is halfway up, averaged over the larger sizes.

    Unlike f_c, it exists even where the Binder curves do not cross.
    """
    return stack(curve.midpoint() for curve in study.curves[study.upper]).mean()


@dataclass(frozen=True)
class ThresholdShift:
    """How far the threshold of generalisation moved in the second half of training, by size."""

    by_size: Resampled
    """The shift at each size whose threshold is inside the grid, as a share of its midpoint."""
    moving: Resampled
    """Whether each one's shift is significant, and above `negligible_shift`."""


def threshold_shift(of_outcomes: Surface, late: Study) -> ThresholdShift | None:
    """Measure the shift from `late`, which is 1 for seeds that generalised in the second half.

    The shift is the area under the share of such seeds, ∫ share df, over the midpoint. It needs no
    fit, so it holds even where the earlier threshold lay beyond the grid, as a lower bound.
    """
    shifts = []
    unseen = []
    seeds = []
    for curve in late.every_curve:
        rise = of_outcomes.last(curve.size) if curve.size in of_outcomes.sizes else None
        if not (rise and rise.is_inside):
            continue
        midpoint = of_outcomes.axis.control(rise.centre.value)
        controls = curve.controls
        edges = np.r_[controls[0], (controls[:-1] + controls[1:]) / 2, controls[-1]]
        stretches = np.diff(edges) / (abs(midpoint) or 1)
        shifts.append(curve.mean.dot(stretches))
        # One more late seed could have gone unseen, and a coarse grid hides half its step.
        nearest = np.abs(controls - midpoint).argmin()
        unseen.append(stretches[nearest] / (curve.counts[nearest] if rise.is_resolved else 2))
        seeds.append(len(np.unique(np.hstack([cell.seeds for cell in curve.series.cells]))))
    if not shifts:
        return None
    by_size = stack(shifts)
    degrees_of_freedom = np.maximum(1, np.array(seeds) - 1)
    errors = np.hypot(by_size.error, unseen)
    mean = by_size[errors <= _THIN * np.median(errors)].mean()
    # Any one size, or their mean, can show that the threshold moves. They share alpha.
    level = late.rules.alpha / (len(shifts) + 1)
    negligible = late.rules.negligible_shift
    in_all = (mean.z_score > stats.t.isf(level, degrees_of_freedom.max())) & (mean > negligible)
    is_clear = (by_size.z_score > stats.t.isf(level, degrees_of_freedom)) | in_all
    return ThresholdShift(by_size, is_clear & (by_size > negligible))


@dataclass(frozen=True)
class StudiesInTime:
    """One column's study at the end of training, and at each earlier time that is known."""

    column: str
    final: Study
    earlier: dict[TimeCut, Study]


@dataclass(frozen=True)
class Settling:
    """The audit's test that the boundary has settled in training, and its warning."""

    checks: list[Check]
    """The test, or none if nothing is known of the second half of training."""
    flags: Flags


@dataclass(frozen=True)
class _Move:
    """A move of the boundary that was looked for, with the sentence to say if it was found."""

    is_found: Resampled
    is_late: bool
    """Whether it would lie in the second half of training."""
    sentence: str


def check_settling(studies: StudiesInTime | None, shift: ThresholdShift | None) -> Settling:
    """Test whether the threshold, or the midpoint of a column, has moved.

    Only a move in the second half of training fails the test, but any move raises the flag.
    """
    moves = []
    if shift:
        moves.append(_threshold_move(shift))
    if studies:
        moves += _midpoint_moves(studies)
    flags: Flags = {}
    if found := [move.sentence for move in moves if move.is_found.value]:
        flags["boundary_moves"] = ", and ".join(found)
    late_moves = [move for move in moves if move.is_late]
    if not late_moves:
        return Settling([], flags)
    holds = ~stack(move.is_found for move in late_moves).any()
    if holds.value:
        evidence = "the boundary did not move significantly in the second half of training"
    else:
        evidence = next(move.sentence for move in late_moves if move.is_found.value)
    check = Check("Settled in training", holds, never(holds), evidence, ("longer training",))
    return Settling([check], flags)


def _threshold_move(shift: ThresholdShift) -> _Move:
    shares = shift.by_size.value[shift.moving.value]
    share = shares.mean() if len(shares) else 0
    sentence = f"the threshold moved by {share:.0%} in the second half of training"
    return _Move(shift.moving.any(), is_late=True, sentence=sentence)


def _midpoint_moves(studies: StudiesInTime) -> list[_Move]:
    """Compare the final boundary with that at each earlier time that has the same sizes."""
    final = studies.final
    moves = []
    for cut, shorter in studies.earlier.items():
        if not (final.curves and np.array_equal(shorter.sizes, final.sizes)):
            continue
        change = (boundary(final) - boundary(shorter)).filled()
        # A shift under half a grid step is below what the grid can locate.
        is_visible = abs(change) > grid_step(final.curves) / 2
        is_significant = abs(change.z_score) > final.z_limit(tests=2 * len(studies.earlier))
        sentence = (
            f"the midpoint of {studies.column} has moved by {change.value:+.2g} since a "
            f"{cut.name} of the steps"
        )
        moves.append(_Move(is_visible & is_significant, cut == HALF, sentence))
    return moves


def drift_flag(
    record: TrainingRecord, name: str | None, cells: list[pd.Series], alpha: float
) -> Flags:
    """Warn if the column `name` was still changing at the end of training, in any cell.

    A two-sided paired t-test compares each seed's last window of logs with the one before it, at
    the level `alpha` over the number of cells (Bonferroni's correction).
    """
    if name is None or (previous := record.column(f"{name}_previous")) is None:
        return {}
    changes = (record.seeds[name] - previous).groupby(cells).agg(["mean", "sem", "count"])
    t_limit = stats.t.isf(alpha / 2 / len(changes), changes["count"] - 1)
    count = int((changes["mean"].abs() > t_limit * changes["sem"]).sum())
    if not count:
        return {}
    sentence = f"the column {name} was still changing in {counted(count, 'condition')}"
    return {"tails_not_stationary": sentence}
