"""The checks that come before any test of trained networks.

They ask whether the networks fitted their training set, and whether the judged value changes where
they generalise.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.data.grids import Grid
from fss.data.summaries import TIMES
from fss.data.training_record import TrainingRecord
from fss.stats.rises import Axis, Rise
from fss.verdict import findings
from fss.verdict.conclusions import AuditVerdict, Remedy
from fss.verdict.findings import Flag
from fss.verdict.threshold.surface import Surface

_WIDTHS_AROUND = 2
"""This many widths on each side of the midpoint hold nearly all of the threshold's rise."""


@dataclass(frozen=True)
class Fitting:
    """Which networks fitted their training set, as truth values for the rows of the grid."""

    seeds: pd.Series
    """Whether the row's own seed fitted its training set."""
    cells: pd.Series
    """Whether most seeds of the row's condition fitted their training set."""

    @classmethod
    def of(cls, record: TrainingRecord) -> "Fitting":
        return cls(record.fitted, record.in_fitted_condition)

    @property
    def usable(self) -> pd.Series:
        """Whether the audit may use each row: both its seed and most of its condition fitted."""
        return self.seeds & self.cells

    def flags(self, grid: Grid) -> dict[str, Flag]:
        """Return the warnings about the conditions and the single seeds that did not fit."""
        flags: list[Flag] = []
        if len(failed := grid.rows[~self.cells]):
            count, total = (
                rows.groupby(["size", "control"]).ngroups for rows in (failed, grid.rows)
            )
            flags.append(findings.NotFitted(count, total, tuple(sorted(set(failed["size"])))))
        if count := int((self.cells & ~self.seeds).sum()):
            flags.append(findings.UnfittedSeeds(count))
        return findings.by_name(*flags)


def grokking_flag(
    grid: Grid, values: pd.Series, outcomes: pd.Series, surface: Surface, negligible: float
) -> findings.ValueMissesGrokking | None:
    """Warn if these values say nothing about generalisation.

    That is so if all seeds have the same outcome, or if the weighted mean of the sizes' contrasts
    is below `negligible`.
    """
    rows = grid.rows.assign(value=values, outcome=outcomes).dropna()
    if rows.empty:
        return None
    if rows["outcome"].nunique() == 1:
        return findings.SameOutcome(bool(rows["outcome"].all()))
    rises = {size: surface.last(size) for size in surface.sizes}
    contrasts = [_contrast(x, rises.get(size), surface.axis) for size, x in rows.groupby("size")]
    weights = [weight for _, weight in contrasts]
    if not sum(weights):
        return None
    contrast = abs(np.average([each for each, _ in contrasts], weights=weights))
    if contrast >= negligible:
        return None
    return findings.LowContrast(float(contrast))


def allow_for_faults(verdict: AuditVerdict, has_threshold: bool) -> AuditVerdict:
    """Return the verdict as the experiment's faults leave it.

    A value that misses grokking makes it inconclusive, whatever the tests say. The remedies of an
    inconclusive verdict are then to mend the faults, because more samples would not help.
    `has_threshold` says that some seeds generalise and others do not.
    """
    if not verdict.faults:
        return verdict
    remedies: list[Remedy] = []
    if findings.NotFitted.name in verdict.flags:
        remedies.append("networks that fit")
    if verdict.misses_grokking:
        remedies.append("another observable" if has_threshold else "wider grid")
        verdict = dataclasses.replace(
            verdict,
            transition="inconclusive",
            order="unresolved",
            transition_share=None,
            order_share=None,
            f_c=None,
        )
    if verdict.transition != "inconclusive":
        return verdict
    remedies += [remedy for remedy in verdict.remedies if remedy == "longer training"]
    return dataclasses.replace(verdict, remedies=tuple(remedies))


def cautions(record: TrainingRecord) -> dict[str, Flag]:
    """Return the warnings about the experiment that leave its verdict as it is."""
    flags: list[Flag] = []
    if condition := record.undersized_probe:
        flags.append(findings.UndersizedProbe(condition.split_sizes[1], condition.features))
    if record.settings is not None and record.setting("data.split") == "shared":
        flags.append(findings.SharedSplit())
    if record.observable in TIMES and record.budget is not None:
        late = record.seeds[record.observable].isna() & record.survived
        if count := int(late.sum()):
            flags.append(findings.CensoredSeeds(count, record.budget))
    return findings.by_name(*flags)


def _contrast(rows: pd.DataFrame, rise: Rise | None, axis: Axis) -> tuple[float, float]:
    """Compare one size's seeds that generalise with the rest, near the threshold.

    Returns the difference of their means in standard deviations of all the size's values, and its
    weight n_yes · n_no / n, which is inverse to the variance of such a difference.
    """
    spread, x = rows["value"].std(), rows["control"]
    if rise and rise.is_inside:
        midpoint = axis.control(rise.centre.value)
        width = np.exp(rise.log_width.value) * (midpoint if axis.is_logarithmic else 1)
        reach = _WIDTHS_AROUND * width
        low, high = (
            min(x[x < midpoint].max(), midpoint - reach),
            max(x[x > midpoint].min(), midpoint + reach),
        )
        rows = rows[~((x < low) | (x > high))]
    yes, no = (rows.loc[rows["outcome"] == outcome, "value"] for outcome in (1, 0))
    if yes.empty or no.empty:
        return 0, 0
    difference = (yes.mean() - no.mean()) / spread if spread > 0 else 0
    return difference, len(yes) * len(no) / len(rows)
