"""The values on which a threshold is measured: each run's, at each doubling of its time."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from fss.data.columns import MARK
from fss.data.time_cuts import ACCURACY, DOUBLINGS
from fss.data.training_record import TrainingRecord
from observables.experiment.settings import GENERALISED, RANDOM

Kind = Literal["accuracy", "outcomes", "values"]


@dataclass(frozen=True)
class Histories:
    """One grid's runs, from one start or from two.

    Attributes:
        rows: A row for each run and time, with its `size`, `control`, `is_ordered`, `seed`, `time`
            and `value`. Of a single start, `is_ordered` is false. Where no time is known, it is 1.
            In a table's, `is_censored` marks a value that other runs gave to one that had ended.
        kind: "outcomes" are 0 or 1. An "accuracy" rises from a plateau to 1. Any other "values"
            rise from a size's least mean to its greatest.
        value_label: What the user calls the value.
        time_label: What the user calls the time, or None if it is not known.
        starts: What the user calls the ordered start and the disordered one, if there are both.
        outcomes: For an accuracy, rows whose value is 1 if the run had passed the mark by its
            size's last time, and otherwise 0.
        fractions: Under a commutative operation, the training fraction of each row. A network that
            only memorises knows (b, a) for each (a, b) that it saw, so its plateau grows with that.
        is_along_fraction: Whether the control is the training fraction.
        has_shared_split: Whether all seeds are known to share one split of the examples.
        mark: The accuracy that decides the outcomes of a table's runs.
    """

    rows: pd.DataFrame
    kind: Kind
    value_label: str
    time_label: str | None = None
    starts: tuple[str, str] | None = None
    outcomes: pd.DataFrame | None = None
    fractions: pd.Series | None = None
    is_along_fraction: bool = False
    has_shared_split: bool = False
    mark: float = MARK

    def last_values(self) -> pd.DataFrame:
        """Return the disordered start's samples at each size's last time, as a grid's rows."""
        rows = self.rows[~self.rows["is_ordered"]]
        last = rows[rows["time"] == rows.groupby("size")["time"].transform("max")]
        if "is_censored" in last:
            last = last[~last["is_censored"]]
        return last[["size", "control", "seed", "value"]]


def of_networks(record: TrainingRecord) -> Histories | None:
    """Take a sweep's held-out accuracies or, failing those, which of its seeds generalised."""
    has_accuracy = all(map(_has_accuracy, record.of_each_start))
    records = record.of_each_start if has_accuracy else [record]
    if not (_has_accuracy(record) or record.has_outcomes):
        return None
    kind: Kind = "accuracy" if _has_accuracy(record) else "outcomes"
    parts = [
        _rows_of_start(start, kind).assign(is_ordered=start is not record) for start in records
    ]
    rows = pd.concat(parts, ignore_index=True).dropna(subset="value")
    outcomes = None
    if kind == "accuracy" and record.has_outcomes:
        outcomes = _rows_at(record, 1, record.generalised()).assign(is_ordered=False).dropna()
    return Histories(
        rows=rows,
        kind=kind,
        value_label="held-out accuracy" if kind == "accuracy" else "seeds that generalise",
        time_label=None if record.budgets is None else "steps",
        starts=(GENERALISED, RANDOM) if len(records) > 1 else None,
        outcomes=outcomes,
        fractions=rows["fraction"] if record.is_commutative and kind == "accuracy" else None,
        is_along_fraction=record.axes.control == "fraction",
        has_shared_split=record.settings is not None and record.setting("data.split") == "shared",
    )


def _has_accuracy(record: TrainingRecord) -> bool:
    accuracy = record.column(ACCURACY)
    return accuracy is not None and bool(accuracy.dropna().between(0, 1).all())


def _rows_of_start(record: TrainingRecord, kind: Kind) -> pd.DataFrame:
    columns = {1.0: ACCURACY}
    if record.budgets is not None:
        columns |= {cut.share: cut.column(ACCURACY) for cut in DOUBLINGS}
    top = record.setting("training.stop_at") or 1  # A seed ends there, and would have gone on to 1.
    parts = []
    for share, column in columns.items():
        if kind == "outcomes":
            parts.append(_rows_at(record, share, record.generalised(share)))
        elif (accuracy := record.column(column)) is not None:
            parts.append(_rows_at(record, share, (accuracy.astype(float) / top).clip(upper=1)))
    return pd.concat(parts)


def _rows_at(record: TrainingRecord, share: float, values: pd.Series) -> pd.DataFrame:
    """Lay out one value of each seed, except in conditions where most never fitted."""
    size, control = record.axes
    seeds = record.seeds
    columns = {
        "size": seeds[size],
        "control": seeds[control],
        "seed": seeds["seed"],
        "fraction": seeds["fraction"],
        "time": share * (1 if record.budgets is None else record.budgets),
        "value": values.where(record.survived & record.in_fitted_condition),
    }
    return pd.DataFrame(columns).astype(float)
