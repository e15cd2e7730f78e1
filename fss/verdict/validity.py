"""The checks of an experiment's validity, which come before any test of a transition.

They ask whether the networks fitted their training set, whether the judged value changes where
they generalise, and whether any samples are missing or cut short.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.data.grids import Grid
from fss.data.summaries import TIMES
from fss.data.training_record import TrainingRecord
from fss.stats.rises import Axis, Rise
from fss.verdict.conclusions import AuditVerdict, Flags, Remedy
from fss.verdict.phrases import listed_numbers, with_verb
from fss.verdict.threshold.surface import Surface
from observables.support.amounts import counted

JUDGED_VALUE = "the judged value"
"""What a flag calls the value. The report puts the value's own name in its place."""
_WIDTHS_AROUND = 2
"""This many widths on each side of the midpoint hold nearly all of the threshold's rise."""


def unfitted_share(grid: Grid) -> float:
    """Return the share of the conditions in which half or more of the networks never fitted."""
    if grid.training is None or grid.rows.empty:
        return 0
    unfitted = grid.rows[~grid.training.in_fitted_condition]
    return _count_conditions(unfitted) / _count_conditions(grid.rows)


def fitting_flags(grid: Grid, record: TrainingRecord) -> Flags:
    """Warn of the conditions, and of the single seeds, that did not fit their training set."""
    flags: Flags = {}
    unfitted = grid.rows[~record.in_fitted_condition]
    if len(unfitted):
        count = _count_conditions(unfitted)
        total = _count_conditions(grid.rows)
        where = "the only condition" if total == 1 else f"{count} of {total} conditions"
        sizes = listed_numbers(sorted(set(unfitted["size"])))
        those_are = "that is" if count == 1 else "those are"
        flags["not_fitted"] = (
            f"half or more of the networks never fitted their training set in {where} (at size "
            f"{sizes}), so {those_are} no evidence for or against a transition"
        )
    if strays := int((record.in_fitted_condition & ~record.fitted).sum()):
        flags["unfitted_seeds"] = (
            f"the audit leaves out {counted(strays, 'seed')} that never fitted the training set"
        )
    return flags


def _count_conditions(rows: pd.DataFrame) -> int:
    return rows.groupby(["size", "control"]).ngroups


def grokking_flag(
    grid: Grid, values: pd.Series, outcomes: pd.Series, surface: Surface, negligible: float
) -> Flags:
    """Warn if these values say nothing about generalisation.

    That is so if all seeds have the same outcome, or if the weighted mean of the sizes' contrasts
    is below `negligible`.
    """
    rows = grid.rows.assign(value=values, outcome=outcomes).dropna()
    if rows.empty:
        return {}
    if rows["outcome"].nunique() == 1:
        who = "every" if rows["outcome"].all() else "no"
        sentence = f"{who} seed generalises, so whatever changes across this grid is not grokking"
        return {"value_misses_grokking": sentence}
    rises = {size: surface.last(size) for size in surface.sizes}
    contrasts = [
        _contrast(rows_of_size, rises.get(size), surface.axis)
        for size, rows_of_size in rows.groupby("size")
    ]
    differences = [contrast.difference for contrast in contrasts]
    weights = [contrast.weight for contrast in contrasts]
    if not sum(weights):
        return {}
    difference = abs(np.average(differences, weights=weights))
    if difference >= negligible:
        return {}
    sentence = (
        f"{JUDGED_VALUE} hardly changes where the networks generalise (seeds that do and seeds "
        f"that do not differ by {difference:.2f} of its standard deviation), so it says nothing "
        "about grokking"
    )
    return {"value_misses_grokking": sentence}


class _Contrast(NamedTuple):
    difference: float
    """The difference of two groups' means, in standard deviations of all the size's values."""
    weight: float
    """n_yes · n_no / n, which is inverse to the variance of such a difference."""


def _contrast(rows: pd.DataFrame, rise: Rise | None, axis: Axis) -> _Contrast:
    """Compare one size's seeds that generalise with the rest, near the threshold."""
    spread = rows["value"].std()
    if rise and rise.is_inside:
        controls = rows["control"]
        midpoint = axis.control(rise.centre.value)
        width = np.exp(rise.log_width.value) * (midpoint if axis.is_logarithmic else 1)
        reach = _WIDTHS_AROUND * width
        low = min(controls[controls < midpoint].max(), midpoint - reach)
        high = max(controls[controls > midpoint].min(), midpoint + reach)
        rows = rows[~((controls < low) | (controls > high))]
    yes = rows.loc[rows["outcome"] == 1, "value"]
    no = rows.loc[rows["outcome"] == 0, "value"]
    if yes.empty or no.empty:
        return _Contrast(0, 0)
    difference = (yes.mean() - no.mean()) / spread if spread > 0 else 0
    return _Contrast(difference, len(yes) * len(no) / len(rows))


def allow_for_faults(verdict: AuditVerdict, has_threshold: bool) -> AuditVerdict:
    """Return the verdict as the experiment's faults leave it.

    A value that misses grokking makes it inconclusive, whatever the tests say. The faults are then
    the reason of an inconclusive verdict, and its remedies are to mend them, because more samples
    would not help. `has_threshold` says that some seeds generalise and others do not.
    """
    if not verdict.faults:
        return verdict
    remedies: list[Remedy] = []
    if "not_fitted" in verdict.flags:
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
    faults = "; ".join(verdict.faults)
    if verdict.transition != "inconclusive":
        return dataclasses.replace(verdict, reason=f"{faults}; in the rest, {verdict.reason}")
    if "longer training" in verdict.remedies:
        remedies.append("longer training")
    return dataclasses.replace(verdict, reason=faults, remedies=tuple(remedies))


def setting_flags(record: TrainingRecord) -> Flags:
    """Warn of the settings that limit what the experiment can show."""
    flags: Flags = {}
    if condition := record.undersized_probe:
        examples = condition.split_sizes[1]
        flags["undersized_probe"] = (
            f"HTC is left out, because its probe had as few as {examples} examples for a width of "
            f"{condition.features}, and the spectrum of so few shows mainly how many they are"
        )
    if record.settings is not None and record.setting("data.split") == "shared":
        flags["shared_split"] = (
            "all seeds share one split of the data, whose luck can be large; the threshold's "
            "intervals allow for an assumed amount of it, and the others do not"
        )
    return flags


def censored_seeds_flag(grid: Grid) -> Flags:
    """Warn if the judged value is a step that some networks had not reached by the end."""
    record = grid.training
    if record is None or record.observable not in TIMES or record.budget is None:
        return {}
    late = int((record.seeds[record.observable].isna() & record.survived).sum())
    if not late:
        return {}
    sentence = (
        f"{counted(late, 'seed')} had not got there when training ended; each counts with its "
        f"{record.budget:,.0f} steps, so means are lower bounds"
    )
    return {"censored_seeds": sentence}


def censored_times_flag(grid: Grid) -> Flags:
    """Warn if some of a table's values were infinite times, and say what was made of them."""
    if not grid.censoring:
        return {}
    if grid.censoring.as_outcomes:
        treatment = (
            "they are at least half of some cell, so each sample counts as yes if its time is "
            "finite and as no otherwise, and the times themselves are not judged"
        )
    else:
        treatment = "each counts as the longest finite time of its size, so means are lower bounds"
    sentence = (
        f"{grid.censoring.count:,} of the times are infinite, or censored, meaning “not by the "
        f"end”; {treatment}"
    )
    return {"censored_times": sentence}


def missing_sample_flags(grid: Grid) -> Flags:
    """Warn of the samples that the grid lacks, or has only in part."""
    flags: Flags = {}
    records = grid.training.of_each_start if grid.training else ()
    if failed := sum(record.failed_starts for record in records):
        stage = "its first stage, and was" if failed == 1 else "their first stage, and were"
        flags["failed_starts"] = (
            f"{counted(failed, 'seed')} did not generalise in {stage} left out; raise the steps or "
            "the fraction under [start] to keep such seeds"
        )
    if absent := int(grid.rows["value"].isna().sum()):
        singular = "diverged or has no value, and was"
        plural = "diverged or have no value, and were"
        flags["diverged_seeds"] = f"{with_verb(absent, 'seed', singular, plural)} left out"
    flags |= censored_times_flag(grid)
    if not grid.complete:
        flags["incomplete"] = "some conditions are unfinished, so the verdict may change"
    return flags
