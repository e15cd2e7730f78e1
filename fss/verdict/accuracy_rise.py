"""The rise of trained networks' mean held-out accuracy with the control, at each size.

Whether a seed generalises is a cut at a fixed accuracy. The share of such seeds can sharpen just
because seeds and evaluation sets grow less noisy, while the accuracy itself rises as smoothly as
ever. So the sharpness of a threshold of generalisation is judged on this curve.
"""

from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY
from fss.data.training_record import TrainingRecord
from fss.stats.curves import Curve
from fss.verdict.study import Study
from observables.condition import Condition
from observables.support.errors import UserError

_TOLERANCE = 0.015
"""A real curve may depart from the fitted shape by about this much, however many seeds it has."""
_NEAR_AN_END = 0.02


@dataclass(frozen=True)
class _WeightedCurve(Curve):
    """A curve of means between 0 and 1, each as precise as a share of so many yeses and noes."""

    equivalent_counts: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return self.equivalent_counts


def curves(
    grid: Grid, record: TrainingRecord, study: Study, usable: pd.Series
) -> list[Curve] | None:
    """Return each size's rise from 0 to 1, for `binomial.fit`. None if no accuracy is known.

    Only the rows that `usable` marks are counted.
    """
    if (accuracy := known(record, usable)) is None:
        return None
    plateau = plateau_of(grid, record, accuracy)
    rise = study.of_other(grid.samples((accuracy - plateau) / (1 - plateau)))
    return [
        _weighted(curve, _shared_examples(grid, record, curve.size)) for curve in rise.every_curve
    ]


def known(record: TrainingRecord, usable: pd.Series) -> pd.Series | None:
    """Return the accuracy of each `usable` row, or None if the table holds no accuracies."""
    if (column := record.column(ACCURACY)) is None:
        return None
    accuracy = column.astype(float).where(usable & record.survived)
    return accuracy if accuracy.dropna().between(0, 1).all() and accuracy.notna().any() else None


def plateau_of(grid: Grid, record: TrainingRecord, accuracy: pd.Series) -> pd.Series:
    """Estimate, for each row, the accuracy of a network that has only memorised.

    It is the lowest mean of any cell or, if that is more, a share of the training fraction. Under a
    commutative operation such a network may know (b, a) for each (a, b) that it was trained on.
    """
    means = accuracy.groupby(grid.cells).transform("mean")
    plateau = pd.Series(means.min(), index=accuracy.index)
    if record.is_commutative and (fraction := record.column("fraction")) is not None:
        share = (means / fraction).groupby(grid.rows["size"]).min().median()
        plateau = plateau.clip(lower=min(1, share) * fraction)
    return plateau.clip(upper=0.95)


def of_both_starts(grid: Grid, record: TrainingRecord, rows: pd.DataFrame) -> pd.Series:
    """Return the rise of each of `TwoStarts.rows`, from the plateau of the random start up to 1."""
    accuracy = record.seeds[ACCURACY].astype(float)
    plateau = plateau_of(grid, record, accuracy).groupby(record.seeds["fraction"]).first()
    own = np.interp(rows["fraction"], plateau.index, plateau)
    return (rows["value"] - own) / (1 - own)


def _shared_examples(grid: Grid, record: TrainingRecord, size: float) -> float:
    """Count the examples of a size's evaluation set if all seeds share it, or else give infinity.

    With a split for each seed, that set's noise is part of the scatter between seeds already.
    """
    rows = record.seeds[grid.rows["size"] == size]
    if record.setting("data.split") == "shared" and {"p", "fraction"} <= set(rows):
        p, fraction = rows.sort_values("fraction").iloc[len(rows) // 2][["p", "fraction"]]
        known = (
            e.condition
            for e in record.entries
            if (e.condition.p, e.condition.fraction) == (p, fraction)
        )
        of_data = {key: x for key, x in (record.settings or {}).items() if key.startswith("data.")}
        with suppress(UserError):
            plain = next(known, None) or Condition("add", int(p), fraction).with_settings(of_data)
            return plain.split_sizes[-1]
    return np.inf


def _weighted(curve: Curve, shared_examples: float) -> Curve:
    """Give each mean m the count n at which a binomial share has its variance, m(1 − m) / n.

    That variance is the seeds' scatter, the noise of a shared evaluation set and `_TOLERANCE`. The
    scatter is pooled over the cells as a multiple of m(1 − m), as in Wedderburn's (1974) method.
    """
    mean = curve.mean.at_least(0).at_most(1)
    level = mean.value.clip(_NEAR_AN_END, 1 - _NEAR_AN_END)
    binomial, freedoms = level * (1 - level), curve.counts - 1
    dispersion = curve.variance.value @ freedoms / (binomial @ freedoms) if freedoms.any() else 1
    variance = binomial * (dispersion / curve.counts + 1 / shared_examples) + _TOLERANCE**2
    moments: dict[str, Any] = {field.name: getattr(curve, field.name) for field in fields(curve)}
    moments["mean"] = mean
    return _WeightedCurve(**moments, equivalent_counts=binomial / variance)
