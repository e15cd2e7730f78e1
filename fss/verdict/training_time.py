"""Training time as a second size: would a shorter or longer run have found the same boundary?"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fss.data.time_cuts import HALF, TimeCut
from fss.data.training_record import TrainingRecord
from fss.stats.curves import Curve, grid_step
from fss.stats.resampled import Resampled, stack
from fss.verdict.conclusions import AuditVerdict
from fss.verdict.study import Study


@dataclass(frozen=True)
class Grokking:
    shares: list[Curve]
    """Of the seeds that grok, in the study's own resamples."""
    boundaries: list[Resampled]
    """For each size, the control at which half the seeds grok."""

    @classmethod
    def of(cls, outcomes: Study) -> "Grokking":
        return cls(outcomes.curves, [curve.level_crossing(0.5) for curve in outcomes.curves])


def boundary(study: Study) -> Resampled:
    """The mean midpoint of the larger sizes. Unlike f_c it exists where nothing crosses."""
    return stack(curve.midpoint() for curve in study.curves[study.upper]).mean()


def audit(
    verdict: AuditVerdict, record: TrainingRecord, study: Study, cuts: dict[TimeCut, Study]
) -> AuditVerdict:
    """Add the flags about time. A boundary that still moves in the last half is no verdict."""
    flags, moving = dict(verdict.flags), {}
    for cut, shorter in cuts.items():
        if study.curves and np.array_equal(shorter.sizes, study.sizes):
            shift = (boundary(study) - boundary(shorter)).filled()
            # A shift under half a grid step is below what the grid can locate.
            visible = abs(shift.value) > grid_step(study.curves) / 2
            if visible and abs(shift.z_score.value) > study.z_limit(tests=2 * len(cuts)):
                moving[cut] = f"by {shift.value:+.2g} since a {cut.name} of the steps"
    if moving:
        flags["boundary_moves"] = f"the boundary has moved {', and '.join(moving.values())}"
    if drifting := _drifting_cells(record, study.rules.alpha):
        flags["tails_not_stationary"] = (
            f"HTC was still changing at the end of training in {drifting} conditions"
        )
    verdict = dataclasses.replace(verdict, flags=flags)
    if HALF not in moving or verdict.transition == "rejected":
        return verdict
    if verdict.transition == "supported":
        verdict = dataclasses.replace(
            verdict,
            transition="inconclusive",
            order="unresolved",
            reason=f"every test holds, but {flags['boundary_moves']}",
            transition_share=None,
            order_share=None,
        )
    return dataclasses.replace(verdict, remedies=(*verdict.remedies, "longer training"))


def _drifting_cells(record: TrainingRecord, alpha: float) -> int:
    """Cells where a paired t-test tells the last window from the one before it."""
    if (previous := record.column(f"{record.observable}_previous")) is None:
        return 0
    seeds = record.seeds
    change = seeds[record.observable] - previous
    cells = change.groupby([seeds["p"], seeds["fraction"]]).agg(["mean", "sem", "count"])
    t_limit = stats.t.isf(alpha / 2 / len(cells), cells["count"] - 1)
    return int((cells["mean"].abs() > t_limit * cells["sem"]).sum())
