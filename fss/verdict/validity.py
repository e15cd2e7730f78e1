"""Before any test: did the networks train, and does the judged value see them generalise?"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.data.grids import Grid
from fss.data.summaries import TIMES
from fss.data.training_record import TrainingRecord
from fss.stats.binomial import Sigmoid
from fss.verdict.conclusions import AuditVerdict, Remedy, listed
from fss.verdict.threshold import ThresholdFit

_WIDTHS_AROUND = 2
"""This many on each side of the midpoint hold nearly all of the rise."""


@dataclass(frozen=True)
class Fitting:
    """Each is a truth value for every row of the grid."""

    seeds: pd.Series
    cells: pd.Series
    """Whether most seeds of the row's condition fitted their training set."""

    @classmethod
    def of(cls, grid: Grid, record: TrainingRecord) -> "Fitting":
        seeds = record.fitted
        shares = seeds.astype(float).where(record.survived).groupby(grid.cells).transform("mean")
        return cls(seeds, ~(shares <= 0.5))

    @property
    def usable(self) -> pd.Series:
        return self.seeds & self.cells

    def flags(self, grid: Grid) -> dict[str, str]:
        flags, failed = {}, grid.rows[~self.cells]
        if len(failed):
            count, total = (
                rows.groupby(["size", "control"]).ngroups for rows in (failed, grid.rows)
            )
            sizes = listed(f"{size:g}" for size in sorted(set(failed["size"])))
            flags["not_fitted"] = (
                f"half or more of the networks never fitted their training set in {count} of "
                f"{total} conditions (at size {sizes}), so those are no evidence for or against a "
                "transition"
            )
        if count := int((self.cells & ~self.seeds).sum()):
            flags["unfitted_seeds"] = (
                f"{count} seeds that never fitted their training set are left out of the audit"
            )
        return flags


def miss(grid: Grid, values: pd.Series, outcomes: pd.Series, threshold: ThresholdFit) -> str:
    """Why these values say nothing of generalisation. Empty if they do."""
    rows = grid.rows.assign(value=values, outcome=outcomes).dropna()
    if rows.empty:
        return ""
    if rows["outcome"].nunique() == 1:
        who = "every" if rows["outcome"].all() else "no"
        return f"{who} seed generalises, so whatever changes across this grid is not grokking"
    sigmoids = {each.curve.size: each for each in threshold.sigmoids}
    contrasts = [_contrast(own, sigmoids.get(size)) for size, own in rows.groupby("size")]
    weights = [weight for _, weight in contrasts]
    if not sum(weights):
        return ""
    contrast = abs(np.average([each for each, _ in contrasts], weights=weights))
    if contrast >= threshold.outcomes.rules.negligible_contrast:
        return ""
    return (
        "the judged value hardly changes where the networks generalise (seeds that do and seeds "
        f"that do not differ by {contrast:.2f} of its standard deviation), so it says nothing "
        "about grokking"
    )


def applied(verdict: AuditVerdict, flags: dict[str, str], has_threshold: bool) -> AuditVerdict:
    """The verdict under these flags of validity, which come before all else."""
    verdict = dataclasses.replace(verdict, flags=flags | verdict.flags)
    causes = [flags[name] for name in ("not_fitted", "value_misses_grokking") if name in flags]
    if not causes:
        return verdict
    cures: list[Remedy] = ["networks that fit"] if "not_fitted" in flags else []
    if "value_misses_grokking" in flags:
        cures += ["another observable"] if has_threshold else ["wider grid"]
        verdict = dataclasses.replace(
            verdict,
            transition="inconclusive",
            order="unresolved",
            transition_share=None,
            order_share=None,
            f_c=None,
        )
    if verdict.transition != "inconclusive":
        return dataclasses.replace(
            verdict, reason="; ".join([*causes, f"in the rest, {verdict.reason}"])
        )
    cures += [remedy for remedy in verdict.remedies if remedy == "longer training"]
    return dataclasses.replace(verdict, reason="; ".join(causes), remedies=tuple(cures))


def cautions(record: TrainingRecord) -> dict[str, str]:
    flags = {}
    if record.settings is not None and record.setting("data.split") == "shared":
        flags["shared_split"] = (
            "all seeds share one split of the data, so no interval holds the effect of the split, "
            'which can be large; data.split = "per-seed" gives each seed its own'
        )
    if record.observable in TIMES and record.budget is not None:
        late = record.seeds[record.observable].isna() & record.survived
        if count := int(late.sum()):
            flags["censored_seeds"] = (
                f"{count} seeds had not got there when training ended, and count with its "
                f"{record.budget:,.0f} steps, so means are lower bounds"
            )
    return flags


def _contrast(rows: pd.DataFrame, sigmoid: Sigmoid | None) -> tuple[float, float]:
    """Between one size's seeds that generalise and the rest, near the threshold; and its weight."""
    spread, x = rows["value"].std(), rows["control"]
    if sigmoid:
        midpoint, reach = sigmoid.midpoint.value, _WIDTHS_AROUND * sigmoid.width.value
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
