"""When each run first passed the mark, or else when it ended."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.data.traces import Traces
from fss.data.training_record import TrainingRecord
from observables.column_names import COLLAPSES
from observables.experiment.settings import RANDOM


@dataclass(frozen=True)
class Passages:
    """The times at which one grid's runs generalised.

    Attributes:
        rows: A row for each run, with its `size` and `control`. Its `time` is NaN if it had not
            generalised by its `end`. It may have done so up to `resolution` before the log that
            shows it. `collapses` counts those that came later, and is NaN if they are unknown.
        clock: What the time is called.
    """

    rows: pd.DataFrame
    clock: str


def of_networks(record: TrainingRecord) -> Passages | None:
    """Take the seeds of a random start that did not diverge."""
    if not record.has_outcomes or record.start != RANDOM:
        return None
    seeds = record.seeds
    size, control = record.axes
    cells = pd.DataFrame({"size": seeds[size], "control": seeds[control]}, dtype=float)
    ends = record.budgets if record.column("steps") is None else seeds["steps"].astype(float)
    rows = of_times(cells, record.generalise_steps, ends, "step").rows
    if record.settings is not None:
        rows["resolution"] = record.setting("training.log_every")
    if COLLAPSES in seeds:
        rows["collapses"] = seeds[COLLAPSES].astype(float)
    return Passages(rows[record.survived], "step")


def of_logs(runs: pd.DataFrame, traces: Traces, mark: float, clock: str) -> Passages:
    time, before = traces.first_pass(mark)
    rows = runs[["size", "control"]].assign(
        time=time,
        end=traces.ends,
        resolution=time - np.nan_to_num(before),
        collapses=traces.collapses(mark),
    )
    return Passages(rows.dropna(subset="end"), clock)


def of_times(cells: pd.DataFrame, times: pd.Series, ends: pd.Series | None, clock: str) -> Passages:
    """Take a time for each run, which is not finite if it never came.

    A run with no known end lasted at least as long as the longest time of its size. The logs are
    taken to be as far apart as the two nearest times.
    """
    times = times.where(np.isfinite(times))
    longest = times.groupby(cells["size"].to_numpy()).transform("max").fillna(times.max())
    gaps = np.diff(np.unique(times.dropna()))
    rows = cells[["size", "control"]].assign(
        time=times,
        end=(longest if ends is None else ends.fillna(longest)).fillna(0),
        resolution=gaps.min() if len(gaps) else times,
        collapses=np.nan,
    )
    return Passages(rows, clock)
