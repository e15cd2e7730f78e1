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
from fss.verdict.findings import (
    BoundaryMoves,
    MidpointMoved,
    Settled,
    TailsNotStationary,
    ThresholdMoved,
)
from fss.verdict.study import Study
from fss.verdict.threshold.surface import Surface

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

    @property
    def moves(self) -> Resampled:
        """Whether the threshold moves at any size."""
        return self.moving.any()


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
        x = curve.controls
        stretches = np.diff(np.r_[x[0], (x[:-1] + x[1:]) / 2, x[-1]]) / (abs(midpoint) or 1)
        shifts.append(curve.mean.dot(stretches))
        # One more late seed could have gone unseen, and a coarse grid hides half its step.
        nearest = np.abs(x - midpoint).argmin()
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
class TimeTest:
    """The audit's test that the boundary has settled in training, and its warning."""

    check: Check | None
    """It is None if nothing is known of the second half of training."""
    flag: BoundaryMoves | None

    @classmethod
    def of(
        cls, name: str | None, studies: dict[TimeCut | None, Study], shift: ThresholdShift | None
    ) -> "TimeTest":
        """Test whether the threshold, or the midpoint of the column `name`, has moved.

        `studies` holds that column at each earlier time, and under None at the end. Only a move in
        the second half of training fails the test, but any move raises the flag.
        """
        late_moves = [shift.moves] if shift else []
        moves: list[ThresholdMoved | MidpointMoved] = []
        if shift and shift.moves.value:
            moves.append(ThresholdMoved(float(shift.by_size.value[shift.moving.value].mean())))
        final, cuts = studies.get(None), {cut: study for cut, study in studies.items() if cut}
        for cut, shorter in cuts.items():
            if not (name and final and final.curves and np.array_equal(shorter.sizes, final.sizes)):
                continue
            change = (boundary(final) - boundary(shorter)).filled()
            # A shift under half a grid step is below what the grid can locate.
            moved = (abs(change) > grid_step(final.curves) / 2) & (
                abs(change.z_score) > final.z_limit(tests=2 * len(cuts))
            )
            if cut == HALF:
                late_moves.append(moved)
            if moved.value:
                moves.append(MidpointMoved(name, change.value, cut))
        flag = BoundaryMoves(tuple(moves)) if moves else None
        if not late_moves:
            return cls(None, flag)
        holds = ~stack(late_moves).any()
        # The threshold's move comes first in the list, and the move since a half comes last.
        finding = Settled() if holds.value else moves[0 if shift and shift.moves.value else -1]
        check = Check("Settled in training", holds, never(holds), finding, ("longer training",))
        return cls(check, flag)


def drift_flag(
    record: TrainingRecord, name: str | None, cells: list[pd.Series], alpha: float
) -> TailsNotStationary | None:
    """Warn if the column `name` was still changing at the end of training, in any cell.

    A two-sided paired t-test compares each seed's last window of logs with the one before it, at
    the level `alpha` over the number of cells (Bonferroni's correction).
    """
    if name is None or (previous := record.column(f"{name}_previous")) is None:
        return None
    changes = (record.seeds[name] - previous).groupby(cells).agg(["mean", "sem", "count"])
    t_limit = stats.t.isf(alpha / 2 / len(changes), changes["count"] - 1)
    if not (count := int((changes["mean"].abs() > t_limit * changes["sem"]).sum())):
        return None
    return TailsNotStationary(name, count)
