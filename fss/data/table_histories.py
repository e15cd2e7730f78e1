"""A table's histories at the few times at which a threshold is measured.

Runs may end at different times. One that ends above the mark keeps its last value, as after an
early stop. One that ends below it is censored, and its place is taken by the runs of its cell that
were also below then and went on. That is the estimate of Kaplan and Meier, in the form of Efron
(1967). Leaving it out would favour the runs that generalise soon.
"""

import numpy as np
import pandas as pd

from fss.data import column_roles, coordinates
from fss.data.histories import Histories, Kind
from fss.data.traces import Traces
from observables.support.errors import UserError

_DOUBLINGS = 6
_ROUNDING = 1e-5
"""A mean of ones in single precision may come out a little above 1."""
_RUN = ["size", "control", "is_ordered", "seed"]


def kind_of(values: np.ndarray, name: str, mark: float) -> tuple[Kind, float]:
    """Tell what a column's values are, and what stands for 1. An accuracy may be in percent."""
    if ((values == 0) | (values == 1)).all():
        return "outcomes", 1
    if column_roles.is_waiting_time(name) or column_roles.is_loss(name):
        return "values", 1
    for full_scale in (1, 100):
        shows_it = column_roles.is_accuracy(name) or values.max() > mark * full_scale
        if shows_it and values.min() >= 0 and values.max() <= full_scale * (1 + _ROUNDING):
            return "accuracy", max(full_scale, float(values.max()))
    return "values", 1


def of_final_values(samples: pd.DataFrame, kind: Kind, label: str, mark: float) -> Histories:
    """Make histories with one time, of rows that have `Coordinates` and a `value`."""
    rows = _with_order(samples).assign(time=1.0)[[*_RUN, "time", "value"]]
    outcomes = None
    if kind == "accuracy":
        disordered = rows[~rows["is_ordered"]]
        outcomes = disordered.assign(value=(disordered["value"] > mark).astype(float))
    return Histories(rows, kind, label, None, _starts(samples, rows), outcomes, mark=mark)


def of_logs(
    runs: pd.DataFrame, traces: Traces, kind: Kind, label: str, clock: str, mark: float
) -> Histories:
    """Make histories of one grid's runs, at each size's last time, at half of that, and so on."""
    runs = _with_order(runs).reset_index(drop=True)
    can_pass = (kind != "values") & ~runs["is_ordered"]
    runs["end"] = traces.ends
    runs["has_passed"] = can_pass & (traces.last_values > mark)
    runs["first_pass"] = np.where(can_pass, traces.first_pass(mark)[0], np.nan)
    by_size = {size: rows for size, rows in runs.groupby("size") if rows["end"].notna().any()}
    last_times = {size: _last_time(of_size) for size, of_size in by_size.items()}
    is_single_start = not runs["is_ordered"].any()

    values = []
    outcomes = []
    for size, of_size in by_size.items():
        logs = traces.of_runs(of_size.index[0], of_size.index[-1])
        times = _doublings(pd.unique(logs.time), last_times[size], min(last_times.values()))
        for time, latest in zip(times, logs.at(times).T, strict=True):
            is_known = of_size["has_passed"] | (of_size["end"] >= time)
            values.append(_rows_at(of_size, time, latest, is_known, is_single_start))
        time = times[-1]
        has_passed = of_size["first_pass"] <= time
        is_known = has_passed | (of_size["end"] >= time)
        outcomes.append(_rows_at(of_size, time, has_passed, is_known, is_single_start))
    rows = pd.concat(values, ignore_index=True)
    passed = pd.concat(outcomes).query("not is_ordered") if kind == "accuracy" else None
    return Histories(rows, kind, label, clock, _starts(runs, rows), passed, mark=mark)


def _with_order(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(is_ordered=coordinates.is_ordered(rows["start"]))


def _starts(runs: pd.DataFrame, rows: pd.DataFrame) -> tuple[str, str] | None:
    """Return the user's names of the ordered and the disordered start, if there are starts."""
    names = runs["start"]
    if not names.iloc[0]:
        return None
    if rows.groupby(["size", "time"])["is_ordered"].nunique().max() != 2:
        raise UserError("no size has samples from both starts at one time above 0")
    is_ordered = coordinates.is_ordered(names)
    return names[is_ordered].iloc[0], names[~is_ordered].iloc[0]


def _last_time(runs: pd.DataFrame) -> float:
    """Return the time that one size's cells were given, judging by those that had to use it all.

    Equal epochs give cells different steps, so it is the earliest of their ends. But a cell that
    ended before half the usual time was cut short.
    """
    cells = runs.groupby(["control", "is_ordered"])
    all_ends = cells["end"].max().dropna()
    ends = all_ends[cells["has_passed"].mean() <= 0.5]
    # If only a crashed cell failed to generalise, it takes the others to show the usual time.
    usual = np.fmax(*(of.quantile(0.5, interpolation="higher") for of in (ends, all_ends)))
    ends = ends[ends > usual / 2]
    return float(ends.min() if len(ends) else all_ends.max())


def _doublings(logged: np.ndarray, last: float, common: float) -> np.ndarray:
    """Choose among a size's logged times: its own doublings, and the last two that all share."""
    wanted = [*last / 2.0 ** np.arange(_DOUBLINGS), common, common / 2]
    return np.unique([logged[np.abs(np.log(logged / time)).argmin()] for time in wanted])


def _rows_at(
    runs: pd.DataFrame, time: float, values: np.ndarray, is_known: pd.Series, stands_in: bool
) -> pd.DataFrame:
    """Lay out one size's values at a time. A cell in which most runs have none is left out."""
    rows = runs[_RUN].assign(time=time, value=np.where(is_known, values, np.nan))
    rows["is_censored"] = ~is_known
    if stands_in and not is_known.all():
        for _, cell in runs.groupby("control"):
            rows.loc[cell.index, "value"] = _redistributed(cell, rows.loc[cell.index, "value"])
        is_missing = rows["value"].isna() & rows["is_censored"]
        rows = rows[is_missing.groupby(rows["control"]).transform("mean") < 0.5]
    return rows.dropna(subset="value")


def _redistributed(cell: pd.DataFrame, known: pd.Series) -> np.ndarray:
    """Give each censored run the mean of those that outlasted it without having generalised."""
    values = known.to_numpy(copy=True)
    ends = cell["end"].to_numpy()
    first_passes = cell["first_pass"].fillna(np.inf).to_numpy()
    is_censored = np.isnan(values) & np.isfinite(ends)
    for end in np.unique(ends[is_censored])[::-1]:
        outlasts = (ends > end) & (first_passes > end) & ~np.isnan(values)
        if outlasts.any():
            values[is_censored & (ends == end)] = values[outlasts].mean()
    return values
