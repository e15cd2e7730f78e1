"""Training time as a second size: would a shorter or longer run have found the same boundary?"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from fss.data.time_cuts import HALF, TimeCut
from fss.data.training_record import TrainingRecord
from fss.stats.curves import grid_step
from fss.stats.resampled import Resampled, stack
from fss.verdict.audit.checks import Check, never
from fss.verdict.conclusions import Convergence, Threshold
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit


def boundary(study: Study) -> Resampled:
    """The mean midpoint of the larger sizes. Unlike f_c it exists where nothing crosses."""
    return stack(curve.midpoint() for curve in study.curves[study.upper]).mean()


@dataclass(frozen=True)
class ThresholdShift:
    """How far the threshold of generalisation moved in the second half of training."""

    by_size: Resampled
    """As a share of each located size's midpoint."""
    moves: Resampled
    convergence: Convergence

    @classmethod
    def of(cls, threshold: ThresholdFit, late: Study) -> "ThresholdShift":
        """`late` holds a 1 for each seed that generalised, but only in the second half.

        The area under their share is the shift. It needs no fit, so it holds even where the
        earlier threshold lay beyond the grid, as a lower bound.
        """
        curves = {curve.size: curve for curve in late.every_curve}
        shifts, unseen = [], []
        for each in threshold.sigmoids:
            curve, midpoint = curves[each.curve.size], abs(each.midpoint.value) or 1
            x = curve.controls
            stretches = np.diff(np.r_[x[0], (x[:-1] + x[1:]) / 2, x[-1]]) / midpoint
            shifts.append(curve.mean.dot(stretches))
            # One more late seed could have gone unseen, and a coarse grid hides half its step.
            nearest = np.abs(x - each.midpoint.value).argmin()
            unseen.append(stretches[nearest] / (curve.counts[nearest] if each.is_resolved else 2))
        by_size, limit = stack(shifts), late.z_limit()
        shift, negligible = by_size.mean(), late.rules.negligible_shift
        moves = (shift > negligible) & (shift.z_score > limit)
        error = np.hypot(shift.error, np.linalg.norm(unseen) / len(unseen))
        has_settled = shift.value + limit * error < negligible
        return cls(
            by_size,
            moves,
            "moving" if moves.value else "converged" if has_settled else "inconclusive",
        )

    def added_to(self, verdict: Threshold) -> Threshold:
        longer = ("longer training",) if self.convergence == "moving" else ()
        return dataclasses.replace(
            verdict,
            time=self.convergence,
            time_shift=self.by_size.mean().interval,
            remedies=(*longer, *verdict.remedies),
        )


@dataclass(frozen=True)
class TimeTest:
    check: Check | None
    """None if nothing is known of earlier times."""
    flags: dict[str, str]

    @classmethod
    def of(
        cls, name: str | None, studies: dict[TimeCut | None, Study], shift: ThresholdShift | None
    ) -> "TimeTest":
        """`studies` are of the column `name`: at earlier times, and under None at the end."""
        moves, findings = [], []
        if shift:
            moves.append(shift.moves)
            if shift.moves.value:
                share = shift.by_size.mean().value
                findings.append(
                    f"the threshold moved by {share:.0%} in the second half of training"
                )
        final, cuts = studies.get(None), {cut: study for cut, study in studies.items() if cut}
        for cut, shorter in cuts.items():
            if not (final and final.curves and np.array_equal(shorter.sizes, final.sizes)):
                continue
            change = (boundary(final) - boundary(shorter)).filled()
            # A shift under half a grid step is below what the grid can locate.
            moved = (abs(change) > grid_step(final.curves) / 2) & (
                abs(change.z_score) > final.z_limit(tests=2 * len(cuts))
            )
            if cut == HALF:
                moves.append(moved)
            if moved.value:
                findings.append(
                    f"the midpoint of {name} has moved by {change.value:+.2g} since a "
                    f"{cut.name} of the steps"
                )
        flags = {"boundary_moves": ", and ".join(findings)} if findings else {}
        if not moves:
            return cls(None, flags)
        holds = ~stack(moves).any()
        settled = "the boundary did not move significantly in the second half of training"
        evidence = settled if holds.value else findings[0 if shift and shift.moves.value else -1]
        return cls(
            Check("Settled in training", holds, never(holds), evidence, ("longer training",)), flags
        )


def drift_flags(
    record: TrainingRecord, name: str | None, cells: list[pd.Series], alpha: float
) -> dict[str, str]:
    """For cells where a paired t-test tells the last window from the one before it."""
    if (previous := record.column(f"{name}_previous")) is None:
        return {}
    changes = (record.seeds[name] - previous).groupby(cells).agg(["mean", "sem", "count"])
    t_limit = stats.t.isf(alpha / 2 / len(changes), changes["count"] - 1)
    if not (count := int((changes["mean"].abs() > t_limit * changes["sem"]).sum())):
        return {}
    return {"tails_not_stationary": f"the column {name} was still changing in {count} conditions"}
