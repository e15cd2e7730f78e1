"""The values on which a threshold is measured: each run's, at each doubling of its time."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from fss.data import table_numbers
from fss.data.columns import folded
from fss.data.time_cuts import ACCURACY, DOUBLINGS
from fss.data.training_record import TrainingRecord
from observables.experiment.settings import GENERALISED, RANDOM, ObservableSettings
from observables.support.errors import UserError

Kind = Literal["accuracy", "outcomes", "values"]
MARK = ObservableSettings.grok_accuracy
RUN = ["size", "control", "is_ordered", "seed"]
"""The columns that identify a run."""

_START_NAMES = (("ordered", "disordered"), ("cold", "hot"), (GENERALISED, RANDOM))
"""What a table may call the ordered start and the disordered one."""
_DOUBLINGS = 6


class HistoryColumns(NamedTuple):
    """What a table calls its column of starts and its column of times, where it has them."""

    start: str | None = None
    time: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in self if name]


FINAL_VALUES = HistoryColumns()
"""The columns of a table that has one value for each run."""


@dataclass(frozen=True)
class Histories:
    """One grid's runs, from one start or from two.

    Attributes:
        rows: A row for each run and time, with the columns of `RUN`, `time` and `value`. Of a
            single start, `is_ordered` is false. Where no time is known, it is 1.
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

    def last_values(self) -> pd.DataFrame:
        """Return the disordered start's samples at each size's last time, as a grid's rows."""
        rows = self.rows[~self.rows["is_ordered"]]
        last = rows[rows["time"] == rows.groupby("size")["time"].transform("max")]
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


def of_table(
    samples: pd.DataFrame, text: pd.DataFrame, columns: HistoryColumns, value_label: str
) -> Histories:
    """Make histories of `samples`, which were read from the rows of `text`.

    The samples have a size, a control, a value, and perhaps a seed and a time. Raises `UserError`
    if the starts are not two known ones, or if no time is above 0.
    """
    rows = samples.assign(is_ordered=False, time=samples.get("time", 1.0))
    starts = None
    if columns.start:
        rows["is_ordered"], starts = _starts(text, columns.start)
    keys = ["size", "control", "is_ordered", "time"]
    if "seed" not in rows:
        rows["seed"] = rows.groupby(keys).cumcount()
    rows = table_numbers.without_duplicates(rows, [*keys, "seed"], ["value"]).query("time > 0")
    if rows.empty:
        raise UserError(f"no row has a {columns.time} above 0")
    if starts and rows.groupby(["size", "time"])["is_ordered"].nunique().max() != 2:
        raise UserError("no size has samples from both starts at one time above 0")
    kind, full_scale = _kind_of(rows)
    rows = rows.assign(value=rows["value"] / full_scale)
    at_doublings = _at_doublings(rows, kind) if columns.time else rows
    outcomes = _passed(rows, at_doublings) if kind == "accuracy" else None
    return Histories(at_doublings, kind, value_label, columns.time, starts, outcomes)


def _starts(text: pd.DataFrame, column: str) -> tuple[pd.Series, tuple[str, str]]:
    """Return whether each row has the ordered start, and the user's names for the two."""
    if column not in text:
        raise UserError(f"there is no column {column!r}")
    typed = table_numbers.as_text(text[column]).map(folded)
    is_ordered = typed.isin([ordered for ordered, _ in _START_NAMES])
    choices = ", or ".join(f"{ordered} and {disordered}" for ordered, disordered in _START_NAMES)
    unknown = typed[~typed.isin(np.ravel(_START_NAMES))]
    if len(unknown):
        raise UserError(
            f"row {unknown.index[0]}: the start {unknown.iloc[0][:40]!r} is unknown; call the "
            f"two {choices}"
        )
    if is_ordered.nunique() < 2:
        raise UserError(f"{column} holds only one start; it needs {choices}")
    return is_ordered, (typed[is_ordered].iloc[0], typed[~is_ordered].iloc[0])


def _kind_of(rows: pd.DataFrame) -> tuple[Kind, float]:
    """Tell what the values are, and what stands for 1. An accuracy may be in percent."""
    values = rows["value"]
    if values.isin((0, 1)).all():
        return "outcomes", 1
    for full_scale in (1, 100):
        if values.min() >= 0 and MARK * full_scale < values.max() <= full_scale:
            return "accuracy", full_scale
    return "values", 1


def _at_doublings(rows: pd.DataFrame, kind: Kind) -> pd.DataFrame:
    """Keep each run's latest value at its size's last time, at half of that, and so on.

    A run that ended sooner keeps its last value if that had passed the mark, as after an early
    stop. Otherwise it is left out from then on.
    """
    rows = rows.sort_values("time", kind="stable").assign(run=rows.groupby(RUN).ngroup())
    runs = rows.drop_duplicates("run", keep="last").rename(columns={"time": "end"})
    runs["has_passed"] = (runs["value"] > MARK) & (kind != "values") & ~runs["is_ordered"]
    last_times = runs.groupby("size")[["end", "has_passed"]].apply(_last_time)
    wanted = [
        pd.DataFrame({"size": size, "time": _doublings(times.unique(), last_times, size)})
        for size, times in rows.groupby("size")["time"]
    ]
    asked = runs.drop(columns="value").merge(pd.concat(wanted), on="size")
    asked = asked[(asked["time"] <= asked["end"]) | asked["has_passed"]].sort_values("time")
    found = pd.merge_asof(asked, rows[["run", "time", "value"]], on="time", by="run")
    return found[[*RUN, "time", "value"]].dropna()


def _last_time(runs: pd.DataFrame) -> float:
    """Return the time that the typical run was given, judging by those that had to use it all."""
    unfinished = runs.loc[~runs["has_passed"], "end"]
    if unfinished.empty:
        return float(runs["end"].max())
    return float(unfinished.quantile(0.5, interpolation="higher"))


def _doublings(logged: np.ndarray, last_times: pd.Series, size: float) -> np.ndarray:
    """Choose among a size's logged times: its own doublings, and the last two that all share."""
    of_size = last_times[size] / 2.0 ** np.arange(_DOUBLINGS)
    common = last_times.min()
    wanted = np.array([*of_size, common, common / 2])
    distances = np.abs(np.log(logged / wanted[:, None]))
    return np.unique(logged[distances.argmin(axis=1)])


def _passed(rows: pd.DataFrame, at_doublings: pd.DataFrame) -> pd.DataFrame:
    """Tell for each disordered run at its size's last time whether it had ever passed the mark."""
    disordered = at_doublings[~at_doublings["is_ordered"]]
    last = disordered[disordered["time"] == disordered.groupby("size")["time"].transform("max")]
    first_passes = rows[rows["value"] > MARK].groupby(RUN)["time"].min().rename("passes")
    first_pass = last.join(first_passes, on=RUN)["passes"]
    return last.assign(value=(first_pass <= last["time"]).astype(float))
