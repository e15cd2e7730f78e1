"""Training time as a second size: would a shorter or longer run have found the same boundary?"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fss import curves as geometry
from fss.bootstrap import Estimate, estimate, z_score
from fss.curves import Curve
from fss.grids import Grid
from fss.study import Study
from fss.verdicts import AuditVerdict


@dataclass(frozen=True)
class SizeBoundary:
    size: float
    order_parameter: Estimate | None
    grok_share: Estimate | None


def midpoint(curve: Curve) -> np.ndarray:
    """The control at which the mean is halfway between its least and its greatest."""
    return geometry.level_crossing(curve, (curve.mean.min(axis=1) + curve.mean.max(axis=1)) / 2)


def half_grok(shares: Curve) -> np.ndarray:
    return geometry.level_crossing(shares, 0.5)


def boundary(study: Study) -> np.ndarray:
    """The mean midpoint of the larger sizes. Unlike f_c it exists where nothing crosses."""
    return np.mean([midpoint(curve) for curve in study.curves[study.upper]], axis=0)


def grok_curves(grid: Grid, study: Study) -> list[Curve]:
    """The share of seeds that grok, in the study's own resamples."""
    if "grok_step" not in grid.rows:
        return []
    grokked = grid.rows["grok_step"].notna().astype(float).where(grid.rows["value"].notna())
    return study.of_other(
        dataclasses.replace(grid, rows=grid.rows.assign(value=grokked)).samples()
    ).curves


def size_boundaries(study: Study, shares: list[Curve]) -> list[SizeBoundary]:
    return [
        SizeBoundary(curve.size, estimate(midpoint(curve)), estimate(half_grok(share)))
        for curve, share in zip(study.curves, shares, strict=False)
    ]


def audit(verdict: AuditVerdict, grid: Grid, study: Study, cuts: dict[str, Study]) -> AuditVerdict:
    """Add the flags about time. A boundary that still moves in the last half is no verdict."""
    flags, moving = dict(verdict.flags), {}
    for column, cut in cuts.items():
        if study.curves and np.array_equal(cut.sizes, study.sizes):
            shift = boundary(study) - boundary(cut)
            shift = np.where(np.isfinite(shift), shift, shift[0])
            # A shift under half a grid step is below what the grid can locate.
            visible = abs(shift[0]) > geometry.grid_step(study.curves) / 2
            if visible and abs(z_score(shift)[0]) > study.critical(tests=2 * len(cuts)):
                moving[column] = (
                    f"by {shift[0]:+.2g} since a {column.removeprefix('htc_')} of the steps"
                )
    if moving:
        flags["boundary_moves"] = f"the boundary has moved {', and '.join(moving.values())}"
    if drifting := _drifting_cells(grid, study.rules.alpha):
        flags["tails_not_stationary"] = (
            f"HTC was still changing at the end of training in {drifting} conditions"
        )
    verdict = dataclasses.replace(verdict, flags=flags)
    if "htc_half" not in moving or verdict.transition == "rejected":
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


def _drifting_cells(grid: Grid, alpha: float) -> int:
    """Cells where a paired t-test tells the last window from the one before it."""
    if not grid.has("htc_previous"):
        return 0
    change = grid.rows["htc"] - grid.rows["htc_previous"]
    cells = change.groupby([grid.rows["size"], grid.rows["control"]]).agg(["mean", "sem", "count"])
    critical = stats.t.isf(alpha / 2 / len(cells), cells["count"] - 1)
    return int((cells["mean"].abs() > critical * cells["sem"]).sum())
